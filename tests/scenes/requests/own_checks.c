// A test that counts its own leaks must not read zero.
//
// $ gcc -g -O1 -w -I$LIB $SOURCE -o app
// $ ./app
//   has ^running 0$
// $ report-cli run -q -- ./app
//   has ^running 0$
// $ report-cli valgrind -q --error-exitcode=9 ./app
//   status 9
//   has ^running 1\nstart: 0 in 0, 0 errors\nquick: 99 in 1, 0 errors\nfull: 99 in 1, 1 errors\nadded: 209 in 3, 3 errors\nsame: 209 in 3, 3 errors\n
//   has ^\*\*\d+\*\* in test 7 of seven\n==\d+== 99 bytes in 1 blocks are definitely lost
//   has 198 \(\+99\) bytes in 2 \(\+1\) blocks are definitely lost
//   has 11 \(\+11\) bytes in 1 \(\+1\) blocks are definitely lost
// $ report-cli valgrind -q --error-exitcode=9 ./app clean
//   has ^same: 0 in 0, 0 errors$
// $ printf '{\nknown\nMemcheck:Leak\nfun:malloc\nfun:lose\nfun:repeated\n}\n' >known.supp
// $ report-cli valgrind -q --suppressions=known.supp ./app
//   has ^same: 11 in 1, 1 errors$
// $ report-cli valgrind --log-file=log.%p ./app >/dev/null && cat log.*
//   has in test 7(.|\n)*ERROR SUMMARY: 3 errors
// $ report-cli valgrind --xml=yes --xml-file=out.xml ./app >/dev/null && cat out.xml
//   has <clientmsg>\s*<tid>1</tid>\s*<text>of seven\n</text>
//   has <text>198 \(\+99\) bytes(.|\n)*FINISHED
// $ report-cli run -q --client-requests -- ./app
//   has ^quick: 99 in 1, 0 errors\nfull: 99 in 1, 1 errors$
//   has in test 7 of seven
//
// Valgrind runs a program natively unless it traces children.
//
// $ report-cli valgrind -q sh -c './app; true'
//   has ^running 0$
// $ report-cli valgrind -q --trace-children=yes sh -c './app; true'
//   has ^quick: 99 in 1
// $ report-cli valgrind -q --trace-children=yes --trace-children-skip='*/app' sh -c './app; true'
//   lacks definitely lost
//
// The path of a socket must be short.
//
// $ mkdir $(printf %0120d 0) && TMPDIR=$PWD/$(printf %0120d 0) report-cli valgrind -q --suppressions=known.supp ./app
//   has ^same: 11 in 1
#include "requests.h"
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline)) static

static void *volatile sink;
static volatile int is_clean, rounds = 2;

APART void lose(size_t size) {
    sink = malloc(size);
    if (is_clean) free(sink);
    sink = NULL;
}

APART void repeated(void) { lose(99), sink = NULL; }

APART void show(const char *name) {
    unsigned long bytes = 0, blocks = 0, possible, reachable, suppressed;
    VALGRIND_COUNT_LEAKS(bytes, possible, reachable, suppressed);
    VALGRIND_COUNT_LEAK_BLOCKS(blocks, possible, reachable, suppressed);
    printf("%s: %lu in %lu, %u errors\n", name, bytes, blocks, VALGRIND_COUNT_ERRORS);
}

APART void check_in_full(void) {
    VALGRIND_DO_QUICK_LEAK_CHECK;
    show("quick");
    VALGRIND_PRINTF("in test %d ", 7);
    VALGRIND_PRINTF("of %s\n", "seven");
    VALGRIND_DO_LEAK_CHECK;
    show("full");
    rounds = 1;
}

int main(int count, char **words) {
    is_clean = count > 1;
    printf("running %u\n", RUNNING_ON_VALGRIND);
    show("start");
    for (;;) {
        repeated();
        if (rounds == 1) break;
        check_in_full();
    }
    lose(11);
    VALGRIND_DO_ADDED_LEAK_CHECK;
    show("added");
    VALGRIND_DO_CHANGED_LEAK_CHECK;
    show("same");
}
