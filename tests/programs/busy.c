// Preloaded, this frees so much before `main` that the program's addresses are reused soon.
#include <stdlib.h>

__attribute__((constructor)) static void become_busy(void) {
    for (int i = 0; i < 60000; i++) {
        void *volatile block = malloc(i % 4 ? 24 : 3000);
        free(block);
    }
}
