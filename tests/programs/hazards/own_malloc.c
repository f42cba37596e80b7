// A program with malloc inside it. With FORWARDS that only counts calls and passes them on.
#include "case.h"

#ifdef FORWARDS
void *malloc(size_t size) {
    static void *(*next)(size_t);
    next = next ? next : dlsym(RTLD_NEXT, "malloc");
    return opaque(next(size));
}
#else
extern void *__libc_malloc(size_t);
void *malloc(size_t size) { return __libc_malloc(size); }
#endif

FRAME void work(void) {
    free(opaque(calloc(1, 8)));
    lose(112);
}

int main(void) { run(work); }
