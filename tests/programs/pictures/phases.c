// Usage: phases ROUNDS. Peaks early, then caches and loses a block each round, and frees the cache
// as it exits. What it keeps in `shrinking` is smaller the more rounds there are.
#include "case.h"

static void *cache;
void *constant, *shrinking;

FRAME void spike(void) { free(block(1000000)); }
FRAME void remember(void) { cache = block_holding(500, cache); } // @remember
FRAME void forget(void) { lose(70); }

FRAME void settle(int rounds) {
    constant = block(3000);
    shrinking = block(1000 - rounds);
}

static void empty_cache(void) {
    while (cache) {
        void *next = *(void **)cache;
        free(cache);
        cache = next;
    }
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 200;
    atexit(empty_cache);
    settle(rounds);
    spike();
    for (int round = 0; round < rounds; round++) {
        remember();
        run(forget);
    }
    return 0;
}
