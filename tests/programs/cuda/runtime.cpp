// Built as libcudart.so: starts itself in the first call, and resets its context at exit.
#include "scenes.h"

static void *volatile last_result;

FRAME void cudaMalloc(void **out, size_t size) {
    static bool has_started;
    if (!has_started) {
        has_started = true;
        CUmodule module;
        use_device(0);
        OK(cuModuleLoadData(&module, "code"));
        lose(80);
        atexit([] { cuDevicePrimaryCtxRelease(0); });
    }
    *out = last_result = (void *)buffer(size);
}
