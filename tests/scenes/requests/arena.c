// An arena that announces its blocks to Valgrind loses one, wherever its slab is. A block that was
// given back holds nothing, although the arena does not clear it.
//
// $ gcc -g -O2 -I$LIB $SOURCE -o app
// $ for slab in mapping heap variable; do report-cli valgrind --leak-check=full ./app $slab 2>&1 | grep -c -e ' 128 bytes in 1 blocks are definitely lost' -e ' 77 bytes in 1 blocks are definitely lost' -e 'ERROR SUMMARY: 2 errors'; done
//   has \A3\n3\n3\n\z
// $ report-cli gate --client-requests -- ./app mapping
//   status 1
//   findings 2
//   has error: 128 bytes .* in forget$
//   has error: 77 bytes .* in drop_holder$
// $ report-cli gate --client-requests --unwind=verify --growth --explain -- ./app heap
//   status 1
//   findings 2
// $ for slab in mapping heap variable; do report-cli gate --client-requests -- ./app $slab clean || exit; done
// $ report-cli gate -- ./app variable
//   has PASSED
// $ report-cli valgrind -q --leak-check=full --gen-suppressions=all ./app heap 2>&1 | grep -v ^== | tee all.supp
//   has definite\n +fun:get\n +fun:forget\n
// $ report-cli valgrind --leak-check=full --suppressions=all.supp --error-exitcode=9 ./app heap
//   has suppressed: 205 bytes in 2 blocks
#include "requests.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define APART __attribute__((noinline)) static
enum { SLAB = 1 << 16, GAP = 16 };

static _Alignas(16) char variable[SLAB];
static char *volatile slab;
static size_t used;
static void *volatile kept;
static int is_clean;

APART void *get(size_t size) {
    char *block = slab + used + GAP;
    used += size + GAP;
    VALGRIND_MALLOCLIKE_BLOCK(block, size, 0, 0);
    return block;
}

APART void put(void *block) { VALGRIND_FREELIKE_BLOCK(block, 0); }

APART void forget(void) {
    kept = get(128);
    if (is_clean) put(kept);
    kept = NULL;
}

APART void drop_holder(void) {
    void *volatile *holder = get(32);
    holder[1] = malloc(77);
    if (is_clean) free(holder[1]);
    put((void *)holder);
}

APART void keep_holder(void) {
    kept = get(48);
    ((void *volatile *)kept)[2] = malloc(55);
}

int main(int count, char **words) {
    is_clean = count > 2;
    if (!strcmp(words[1], "mapping"))
        slab = mmap(NULL, SLAB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else
        slab = strcmp(words[1], "heap") ? variable : malloc(SLAB);
    put(get(64));
    forget();
    drop_holder();
    keep_holder();
    put(get(16));
}
