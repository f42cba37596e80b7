// A replacement for malloc that keeps its newest block's address everywhere that a real one might.
// jemalloc has round addresses in thread-local storage, and now and then a block starts at one.
// Only with MEASURES does it have a malloc_usable_size.
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#define ROUNDING 64

// glibc would take the second word for a chunk's size, and find that the chunk is free.
struct header {
    size_t length, zero;
};

static char *heap;
static size_t used;
static void *volatile newest;
static __thread void *volatile threads_newest __attribute__((tls_model("initial-exec")));

static struct header *header_of(void *block) { return (struct header *)block - 1; }

// Nothing is reused, but each block comes as dirty as if it were: full of an earlier one's address.
void *malloc(size_t size) {
    if (!heap)
        heap = mmap(NULL, 1 << 24, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t length = (size + ROUNDING - 1) / ROUNDING * ROUNDING;
    size_t start = __atomic_add_fetch(&used, ROUNDING + length, __ATOMIC_RELAXED) - length;
    void **block = (void **)(heap + start);
    header_of(block)->length = length;
    for (size_t i = 0; i < length / sizeof *block; i++)
        block[i] = threads_newest;
    return newest = threads_newest = block;
}

void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }
int posix_memalign(void **block, size_t alignment, size_t size) {
    return *block = malloc(size), alignment > ROUNDING;
}
void free(void *block) { (void)block; }

void *realloc(void *block, size_t size) {
    size_t kept = block ? header_of(block)->length : 0;
    return memcpy(malloc(size), block, kept < size ? kept : size);
}

#ifdef MEASURES
size_t malloc_usable_size(void *block) { return block ? header_of(block)->length : 0; }
#endif
