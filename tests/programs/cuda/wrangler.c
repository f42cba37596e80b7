// Keeps a function's address in a variable of the function's own name, as extension wranglers do.
#include <dlfcn.h>

void *cuMemAlloc_v2;

void load(void *driver) { cuMemAlloc_v2 = driver ? dlsym(driver, "cuMemAlloc_v2") : (void *)load; }
