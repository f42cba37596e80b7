// A library whose constructor registers an exit handler before it calls anything that the shim
// stands in front of. The handler frees the block, of which it has only a disguised address.
#include <stdint.h>
#include <stdlib.h>

static volatile uintptr_t hidden;

static void release(int status, void *unused) { (void)status, (void)unused, free((void *)~hidden); }

__attribute__((constructor)) static void start(void) {
    on_exit(release, NULL);
    hidden = ~(uintptr_t)malloc(64);
}
