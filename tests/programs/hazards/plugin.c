// A library to load and unload. With -DBROKEN it cannot be loaded.
#include <stdlib.h>

#ifdef BROKEN
extern int missing;
int *needs = &missing;
#endif

void *allocate(size_t size) {
    void *volatile block = malloc(size);
    return block;
}
