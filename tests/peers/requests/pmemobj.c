// Loses objects in a pool of libpmemobj's, which announces them with Valgrind's mempool requests. With
// an argument it frees them.
#include <libpmemobj.h>
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static

static PMEMobjpool *volatile pool;
static void *volatile kept;
static int is_clean;

APART PMEMoid allocate(size_t size) {
    PMEMoid object;
    if (pmemobj_zalloc(pool, &object, size, 1)) abort();
    return object;
}

APART void forget(size_t size) {
    PMEMoid object = allocate(size);
    if (is_clean) pmemobj_free(&object);
}

int main(int count, char **words) {
    (void)words;
    is_clean = count > 1;
    pool = pmemobj_create("pool", "peer", PMEMOBJ_MIN_POOL, 0600);
    if (!pool) return 1;
    unlink("pool");
    kept = pmemobj_direct(allocate(500));
    for (int round = 0; round < 10; round++) forget(1000);
    forget(200);
    PMEMoid last = allocate(64);
    pmemobj_free(&last);
}
