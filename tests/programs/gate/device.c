// Loses as many bytes of device memory as the first argument says, and keeps the second's.
#include "case.h"
#include "stand_in_cuda.h"

static CUdeviceptr kept;
static size_t lost_size;

FRAME void make_workspace(void) {
    CUdeviceptr workspace;
    CHECK(cuMemAlloc_v2(&workspace, lost_size) == CUDA_SUCCESS); // @workspace
#ifdef FREE_TWICE
    CHECK(cuMemFree_v2(workspace) == CUDA_SUCCESS);
    CHECK(cuMemFree_v2(workspace) != CUDA_SUCCESS);
#endif
}

int main(int count, char **arguments) {
    static CUcontext context;
    CHECK(count == 3 && cuInit(0) == CUDA_SUCCESS);
    CHECK(cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    CHECK(cuCtxSetCurrent(context) == CUDA_SUCCESS);
    if ((lost_size = atol(arguments[1])))
        run(make_workspace);
    if (atol(arguments[2]))
        CHECK(cuMemAlloc_v2(&kept, atol(arguments[2])) == CUDA_SUCCESS);
    return 0;
}
