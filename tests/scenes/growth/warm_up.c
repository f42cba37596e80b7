// A table that is loaded last looks like growth until the program says otherwise. A forked child
// answers only for what it adds.
//
// $ gcc -g -O1 -fno-builtin -I$INCLUDE $SOURCE -o app -ldl && ./app marked
// $ report-cli gate --fail-on-growth -- ./app unmarked
//   status 1
//   has call leakshim_warm_up_done\(\)
//   lacks Seen in 2
// $ report-cli gate --fail-on-growth=all -- ./app marked
// $ report-cli gate --fail-on-growth -- ./app marked leaking
//   status 1
//   has by 80 bytes with each of 10 steps
// $ LEAKSHIM_GROWTH=1 LD_PRELOAD=$SHIM ./app marked && report-cli summarize dump.json
//   has judged from leakshim_warm_up_done\(\), after 4,0\d\d allocations
//   has no growth
#include <leakshim.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *table[2010];

static void add(int row) {
    free(malloc(30));
    table[row] = malloc(80);
}

int main(int argc, char **argv) {
    for (int row = 0; row < 2000; row++) add(row);
    if (!strcmp(argv[1], "marked")) leakshim_warm_up_done();
    for (int request = 0; request < 10; request++) {
        free(malloc(30));
        if (argc > 2) add(2000 + request);
    }
    if (!fork()) exit(0);
    return wait(NULL) < 0;
}
