// A driver with a small part of the API, as an emulator might have. Its memory is malloc's, its
// contexts are small numbers, and it will not say which is current. Each of these changes it:
//
//   TRUSTING    it keeps no table, and accepts any free
//   UNEXPORTED  its copies are given only by cuGetProcAddress
//   IDLE        it accepts work on a stream, and does none
//   ROUND       its first address is 0x200000000, as a real driver's can be
//   OPAQUE      it has no copies
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_FOUND = 500, MOST_BLOCKS = 64 };

static struct Block {
    char *start;
    size_t size;
    intptr_t context;
    int is_pinned;
} blocks[MOST_BLOCKS];
static intptr_t created, current;
static __thread void *volatile threads_first;

static int allocate(void **address, size_t size, int is_pinned) {
#ifdef ROUND
    static char *next = (char *)0x200000000;
    if (!is_pinned) {
        *address = next;
        next += 1 << 20;
        return SUCCESS;
    }
#endif
    if (posix_memalign(address, 256, size))
        return OUT_OF_MEMORY;
    threads_first = threads_first ? threads_first : *address;
#ifdef TRUSTING
    return SUCCESS;
#endif
    struct Block *block = blocks;
    while (block->start)
        block++;
    *block = (struct Block){*address, size, current, is_pinned};
    return SUCCESS;
}

static int release(void *address, int is_pinned) {
#ifdef TRUSTING
    return SUCCESS;
#endif
    for (struct Block *block = blocks; block < blocks + MOST_BLOCKS; block++) {
        if (block->start == address && block->is_pinned == is_pinned) {
            free(block->start);
            block->start = NULL;
            return SUCCESS;
        }
    }
    return INVALID_VALUE;
}

int cuMemAlloc_v2(void **address, size_t size) { return allocate(address, size, 0); }
int cuMemAllocAsync(void **address, size_t size, void *stream) { return cuMemAlloc_v2(address, size); }
int cuMemAllocHost_v2(void **address, size_t size) { return allocate(address, size, 1); }
int cuMemFree_v2(void *address) { return release(address, 0); }
int cuMemFreeAsync(void *address, void *stream) { return cuMemFree_v2(address); }

int cuMemAlloc(unsigned *address, unsigned size) {
    *address = 256;
    return SUCCESS;
}

int cuMemGetAddressRange_v2(char **start, size_t *size, char *address) {
    for (struct Block *block = blocks; block < blocks + MOST_BLOCKS; block++) {
        if (block->start && (size_t)(address - block->start) < block->size) {
            *start = block->start, *size = block->size;
            return SUCCESS;
        }
    }
    return NOT_FOUND;
}

int cuCtxCreate_v2(intptr_t *context, unsigned flags, int device) {
    *context = current = ++created;
    return SUCCESS;
}

int cuCtxSetCurrent(intptr_t context) {
    current = context;
    return SUCCESS;
}

int cuCtxDestroy_v2(intptr_t context) {
    for (struct Block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (block->start && block->context == context)
            release(block->start, block->is_pinned);
    return SUCCESS;
}

int cuDevicePrimaryCtxReset_v2(int device) { return cuCtxDestroy_v2(0); }

static int copy(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return SUCCESS;
}

#if defined(UNEXPORTED)
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    *function = strcmp(name, "cuMemcpyHtoD") && strcmp(name, "cuMemcpyDtoH") ? NULL : copy;
    return *function ? SUCCESS : NOT_FOUND;
}
#elif !defined(OPAQUE)
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
#endif

#ifdef IDLE
int cuMemsetD8Async(void) { return SUCCESS; }
int cuMemcpyDtoHAsync_v2(void) { return SUCCESS; }
#endif
