// Preloaded, this puts a program's main thread on the shim's hot path before `main`.
#include <stdlib.h>

__attribute__((constructor)) static void become_busy(void) {
    for (int i = 0; i < 60000; i++) {
        void *volatile block = malloc(24);
        free(block);
    }
}
