// Built as libcublas.so: keeps things from its own start-up, and more behind each handle.
#include "scenes.h"

struct Handle {
    CUdeviceptr workspace, lazy, last_operand;
    CUevent event;
    void *plan;
};

static volatile CUdeviceptr constants, last_operand;
static void *volatile tables;

__attribute__((constructor)) static void start() { lose(50); }

FRAME void cublasCreate_v2(Handle **out) {
    if (!tables) {
        constants = buffer(100);
        tables = block_holding(60, (void *)buffer(200));
    }
    Handle *handle = *out = (Handle *)block(sizeof(Handle));
    handle->workspace = buffer(4000);
    handle->plan = block(70);
    OK(cuEventCreate(&handle->event, 0));
}

FRAME void cublasSgemm_v2(Handle *handle, CUdeviceptr operand) {
    static bool has_warmed_up;
    if (!has_warmed_up)
        has_warmed_up = buffer(400);
    if (!handle->lazy)
        handle->lazy = buffer(8000);
    handle->last_operand = last_operand = operand;
}

FRAME void cublasDestroy_v2(Handle *handle) {
    OK(cuMemFree_v2(handle->workspace));
    OK(cuMemFree_v2(handle->lazy));
    OK(cuEventDestroy_v2(handle->event));
    free(handle->plan);
    free(handle);
}
