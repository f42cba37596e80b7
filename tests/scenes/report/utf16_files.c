// A dump, a suppression file, a baseline and a .valgrindrc all open as UTF-16 with a byte order mark.
// Without the mark the first three are refused, and the message says why.
//
// $ gcc -g -O1 $SOURCE -o app && report-cli gate --out dump.json --write-baseline baseline -- ./app
// $ echo leak:forget > supp; echo --error-exitcode=9 --leak-check=full > rc
// $ for file in dump.json baseline supp rc; do for order in LE BE; do iconv -t UTF-16$order $file > bare-$order-$file; { printf '\xef\xbb\xbf'; cat $file; } | iconv -f UTF-8 -t UTF-16$order > $order-$file; done; done
// $ report-cli gate --baseline LE-baseline BE-dump.json && report-cli gate --baseline BE-baseline LE-dump.json
//   has 1 in the baseline\n.*1 in the baseline$
// $ report-cli summarize --suppressions BE-supp dump.json
//   has suppressed: 72 bytes in 1 blocks
// $ install -m 600 LE-rc .valgrindrc && HOME=$PWD report-cli valgrind ./app
//   status 9
// $ for order in LE BE; do report-cli summarize bare-$order-dump.json; report-cli gate --baseline bare-$order-baseline dump.json; report-cli summarize --suppressions bare-$order-supp dump.json; done 2>&1 | grep -c 'bare-.*UTF-16 without a byte order mark'
//   has ^6$
//
// A file's name in .valgrindrc need not be UTF-8.
// $ cp supp $'caf\xe9' && { cat rc; echo $'--suppressions=caf\xe9'; } > .valgrindrc && HOME=$PWD report-cli valgrind ./app
//   has suppressed: 72 bytes in 1 blocks
#include <stdlib.h>

static void *volatile latest;

__attribute__((noinline)) static void forget(void) {
    latest = malloc(72);
    latest = NULL;
}

int main(void) { forget(); }
