// Built as a cuBLAS for the GPU check's scene: a handle with a workspace, and a square product.
#include <stand_in_cuda.h>
#include <stdlib.h>

int cublasCreate_v2(CUdeviceptr **handle) {
    *handle = malloc(sizeof **handle);
    return cuMemAlloc_v2(*handle, 1 << 20) != CUDA_SUCCESS;
}

int cublasSgemm_v2(CUdeviceptr *handle, int op_a, int op_b, int m, int n, int k, const float *alpha,
                   CUdeviceptr a, int lda, CUdeviceptr b, int ldb, const float *beta, CUdeviceptr c,
                   int ldc) {
    float left[n][n], right[n][n], product[n][n];
    if (cuMemcpyDtoH_v2(left, a, sizeof left) || cuMemcpyDtoH_v2(right, b, sizeof right))
        return 1;
    for (int column = 0; column < n; column++) {
        for (int row = 0; row < n; row++) {
            product[column][row] = 0;
            for (int index = 0; index < n; index++)
                product[column][row] += *alpha * left[index][row] * right[column][index];
        }
    }
    return cuMemcpyHtoD_v2(c, product, sizeof product);
}

int cublasDestroy_v2(CUdeviceptr *handle) {
    int result = cuMemFree_v2(*handle);
    free(handle);
    return result;
}
