// A plugin that is linked to the driver. Each function loses 1,000 bytes.
#include "scenes.h"

static void lose_with(void *allocate) {
    CUdeviceptr address;
    use_device(0);
    OK(((decltype(&cuMemAlloc_v2))allocate)(&address, 1000));
}

FRAME void lose_linked() {
    use_device(0);
    buffer(1000);
}

FRAME void lose_by_default_scope() { lose_with(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2")); }
FRAME void lose_by_next_scope() { lose_with(dlsym(RTLD_NEXT, "cuMemAlloc_v2")); }
FRAME void lose_by_lookup() { lose_with(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2")); }
