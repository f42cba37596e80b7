// Fills the device, asks for too much, and frees the only record of its buffers.
#include "case.h"
#include "stand_in_cuda.h"

FRAME void work(void) {
    CUdeviceptr *buffers = block(4 * sizeof *buffers);
    for (size_t i = 0; i < opaque_size(3); i++)
        CHECK(cuMemAlloc_v2(&buffers[i], 16 << 20) == CUDA_SUCCESS); // @fill
    CHECK(cuMemAlloc_v2(&buffers[3], (size_t)1 << 50) == CUDA_ERROR_OUT_OF_MEMORY); // @huge
    free(buffers); // @free
    NO_TAIL_CALL();
}

int main(void) {
    CUcontext context;
    CHECK(cuInit(0) == CUDA_SUCCESS && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    CHECK(cuCtxSetCurrent(context) == CUDA_SUCCESS);
    work();
    return 0;
}
