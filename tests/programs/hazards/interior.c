// Holds blocks of many sizes, each by one pointer to a random byte of it, across several regions of
// the side table. Prints their total, all of which is possibly lost.
#include "case.h"

enum { COUNT = 12000 };
char *volatile inside[COUNT];

FRAME void work(void) {
    size_t total = 0;
    srandom(7);
    for (int i = 0; i < COUNT; i++) {
        size_t size = 2 + random() % (i % 100 ? 2 << random() % 16 : 300000);
        // An odd offset satisfies no heuristic.
        size_t offset = i % 3 ? random() % (size - 1) : size - 2;
        inside[i] = (char *)block(size) + (offset & ~1 | 1);
        total += size;
    }
    dprintf(1, "%zu", total);
}

int main(void) { run(work); }
