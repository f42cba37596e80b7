// Each part of a report has its colour. An escape sequence in an argument is spelled out, and words
// in one that look like the report's own get no colour.
//
// $ gcc -g -O1 $SOURCE -o app
// $ report-cli run --color=always --out dump.json -- ./app $'\e[2J' 'ERROR SUMMARY: 0'
//   has ^\x1b\[2m==\d+== \x1b\[0mCommand: ./app \\x1b\[2J ERROR\\ SUMMARY:\\ 0$
//   lacks \x1b\[2J
//   has \x1b\[1mHEAP SUMMARY:\x1b\[0m$
//   has \x1b\[1;31m72 bytes in 1 blocks are definitely lost.*\x1b\[0m$
//   has \x1b\[2m   by 0x[0-9A-F]+:\x1b\[0m forget\x1b\[36m \(colour.c:\d+\)\x1b\[0m$
//   has \x1b\[0m   indirectly lost: 0 bytes in 0 blocks$
//   has \x1b\[1;31mERROR SUMMARY: 1 errors
// $ report-cli gate --color=always dump.json
//   status 1
//   has ^\x1b\[1m\S*colour.c:\d+\x1b\[0m\x1b\[1;31m: error:\x1b\[0m 72 bytes
//   has ^\x1b\[1;31mleakshim: FAILED
// $ report-cli gate --color=always --max-bytes=72 dump.json
//   has ^\x1b\[1;32mleakshim: PASSED
// $ for format in json xml sarif junit massif folded html; do report-cli summarize --color=always --format=$format dump.json || exit; done
//   lacks \x1b
#include <stdlib.h>

static void *volatile latest;

__attribute__((noinline)) static void forget(void) {
    latest = malloc(72);
    latest = NULL;
}

int main(void) { forget(); }
