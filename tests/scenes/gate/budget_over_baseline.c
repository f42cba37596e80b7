// With a baseline, a budget is charged only for what exceeds the baseline.
//
// $ gcc -g -O1 $SOURCE -o drip
// $ report-cli gate --write-baseline leaks.txt -- ./drip 10
// $ cat leaks.txt
//   has ^host lost: 1000 bytes in 10 blocks\n  at malloc\n  by drip \(budget_over_baseline.c\)$
// $ report-cli gate --baseline leaks.txt --max-bytes 200 -- ./drip 12
//   has Leaked host memory: 200 bytes, within the budget of 200
// $ report-cli gate --baseline leaks.txt --max-host-bytes 199 -- ./drip 12
//   status 1
//   findings 1
//   has Larger: one process has 1200 bytes in 12 blocks
// $ report-cli gate --baseline leaks.txt --max-device-bytes 1G --max-handles 9 -- ./drip 11
//   status 1
//   findings 1
#include <stdlib.h>

static void *volatile latest;

__attribute__((noinline)) static void drip(void) {
    latest = malloc(100);
    latest = NULL;
}

int main(int count, char **arguments) {
    for (int left = count > 1 ? atoi(arguments[1]) : 0; left > 0; left--) drip();
}
