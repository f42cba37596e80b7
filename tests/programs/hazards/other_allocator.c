// A replacement for malloc that keeps its newest block's address everywhere that a real one might.
// jemalloc has round addresses in thread-local storage, and now and then a block starts at one.
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#define HEADER 16

static char *heap;
static size_t used;
static void *volatile newest;
static __thread void *volatile threads_newest __attribute__((tls_model("initial-exec")));

void *malloc(size_t size) {
    if (!heap)
        heap = mmap(NULL, 1 << 24, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t length = HEADER + (size + HEADER - 1) / HEADER * HEADER;
    size_t *header = (size_t *)(heap + __atomic_fetch_add(&used, length, __ATOMIC_RELAXED));
    char *block = (char *)header + HEADER;
    header[0] = size, header[1] = (size_t)block;
    return newest = threads_newest = block;
}

size_t malloc_usable_size(void *block) { return block ? *(size_t *)((char *)block - HEADER) : 0; }

// Nothing is reused, so every block is fresh.
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void free(void *block) { (void)block; }

void *realloc(void *block, size_t size) {
    size_t kept = malloc_usable_size(block);
    return memcpy(malloc(size), block, kept < size ? kept : size);
}
