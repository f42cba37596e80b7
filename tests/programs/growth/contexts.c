// Device buffers that only the end of their context frees. With an argument, each round has a
// context of its own, so nothing grows.
#include "case.h"
#include "stand_in_cuda.h"

enum { ROUNDS = 30 };
CUdeviceptr buffers[ROUNDS];

int main(int argc, char **argv) {
    CUcontext context;
    CHECK(cuInit(0) == CUDA_SUCCESS && cuCtxCreate_v2(&context, 0, 0) == CUDA_SUCCESS);
    for (size_t round = 0; round < opaque_size(ROUNDS); round++) {
        for (size_t part = 0; part < opaque_size(2); part++)
            CHECK(cuMemAlloc_v2(&buffers[round], 4096) == CUDA_SUCCESS);
        if (argc > 1 && argv[1]) {
            CHECK(cuCtxDestroy_v2(context) == CUDA_SUCCESS);
            CHECK(cuCtxCreate_v2(&context, 0, 0) == CUDA_SUCCESS);
        }
    }
    return cuCtxDestroy_v2(context);
}
