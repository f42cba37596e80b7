// Every request that changes a pool. The sizes tell the blocks apart.
//
// $ gcc -g -O1 -I$LIB $SOURCE -o app
// $ report-cli valgrind --leak-check=full ./app
//   has ^probe 1 0 3$
//   has ^exists 1 0 1 0$
//   has == 8 bytes in 1 blocks are definitely lost.*\n.*\n.* trim \(
//   has == 24 bytes in 1 blocks are definitely lost.*\n.*\n.* move \(
//   has == 200 bytes in 1 blocks are definitely lost.*\n.*\n.* resize \(
//   has == 41 bytes in 1 blocks are definitely lost.*\n.*\n.* free_at_once \(
//   has definitely lost: 273 bytes in 4 blocks
//   has possibly lost: 0 bytes
// $ report-cli valgrind --leak-check=full --error-exitcode=9 ./app misuse
//   has ^survived$
#include "requests.h"
#include <stdio.h>
#include <sys/mman.h>

#define APART __attribute__((noinline)) static
enum { SLAB = 1 << 16 };

static char pools[8];
static char *volatile slab;

// This is how a library learns that the tool is Memcheck.
APART void probe(void) {
    int bits = -1, mapped = VALGRIND_GET_VBITS(pools, &bits, sizeof bits);
    printf("probe %d %d %d\n", mapped, bits, VALGRIND_GET_VBITS(NULL, &bits, sizeof bits));
}

APART void destroy(void) {
    VALGRIND_CREATE_MEMPOOL(pools, 0, 0);
    VALGRIND_MEMPOOL_ALLOC(pools, slab + 1024, 100);
    VALGRIND_MEMPOOL_ALLOC(pools, slab + 1152, 101);
    VALGRIND_MEMPOOL_FREE(pools, slab + 1024);
    printf("exists %d", (int)VALGRIND_MEMPOOL_EXISTS(pools));
    VALGRIND_DESTROY_MEMPOOL(pools);
    printf(" %d", (int)VALGRIND_MEMPOOL_EXISTS(pools));
}

APART void trim(void) {
    VALGRIND_CREATE_MEMPOOL(pools + 1, 0, 0);
    VALGRIND_MEMPOOL_ALLOC(pools + 1, slab + 2048, 64);
    VALGRIND_MEMPOOL_ALLOC(pools + 1, slab + 2176, 65);
    VALGRIND_MEMPOOL_TRIM(pools + 1, slab + 2040, 16);
}

APART void move(void) {
    VALGRIND_CREATE_MEMPOOL(pools + 2, 0, 0);
    VALGRIND_MEMPOOL_ALLOC(pools + 2, slab + 3072, 16);
    VALGRIND_MEMPOOL_ALLOC(pools + 2, slab + 3200, 17);
    VALGRIND_MOVE_MEMPOOL(pools + 2, pools + 3);
    VALGRIND_MEMPOOL_CHANGE(pools + 3, slab + 3072, slab + 3328, 24);
    VALGRIND_MEMPOOL_FREE(pools + 3, slab + 3200);
    printf(" %d", (int)VALGRIND_MEMPOOL_EXISTS(pools + 3));
    printf(" %d\n", (int)VALGRIND_MEMPOOL_EXISTS(pools + 2));
}

APART void resize(void) {
    VALGRIND_MALLOCLIKE_BLOCK(slab + 4096, 50, 0, 0);
    VALGRIND_RESIZEINPLACE_BLOCK(slab + 4096, 50, 200, 0);
}

APART void free_at_once(void) {
    int flags = VALGRIND_MEMPOOL_AUTO_FREE | VALGRIND_MEMPOOL_METAPOOL;
    VALGRIND_CREATE_MEMPOOL_EXT(pools + 4, 0, 0, flags);
    VALGRIND_MEMPOOL_ALLOC(pools + 4, slab + 5120, 512);
    VALGRIND_MALLOCLIKE_BLOCK(slab + 5136, 40, 0, 0);
    VALGRIND_MALLOCLIKE_BLOCK(slab + 6144, 41, 0, 0);
    VALGRIND_MEMPOOL_FREE(pools + 4, slab + 5120);
}

// Memcheck calls these errors. They must do no harm.
APART void misuse(void) {
    VALGRIND_FREELIKE_BLOCK(slab + 64, 0);
    VALGRIND_MEMPOOL_ALLOC(pools, slab + 64, 8);
    VALGRIND_MEMPOOL_TRIM(pools, slab, -1);
    VALGRIND_MOVE_MEMPOOL(pools, pools + 1);
    VALGRIND_DESTROY_MEMPOOL(pools);
    VALGRIND_MALLOCLIKE_BLOCK(NULL, 8, 0, 0);
    VALGRIND_MALLOCLIKE_BLOCK(slab + 64, -1, 0, 0);
    VALGRIND_MALLOCLIKE_BLOCK(slab + 64, 64, 0, 0);
    VALGRIND_MALLOCLIKE_BLOCK(slab + 64, 32, 0, 0);
    munmap(slab, SLAB);
    VALGRIND_FREELIKE_BLOCK(slab + 64, 0);
    puts("survived");
}

int main(int count, char **words) {
    (void)words;
    slab = mmap(NULL, SLAB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (count > 1) return misuse(), 0;
    probe();
    destroy();
    trim();
    move();
    resize();
    free_at_once();
}
