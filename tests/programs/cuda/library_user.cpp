// Uses the make-believe cuBLAS and CUDA runtime.
#include "scenes.h"

extern "C" {
void cublasCreate_v2(void **), cublasSgemm_v2(void *, void *), cublasDestroy_v2(void *);
void cudaMalloc(void **, size_t);
}

static void *volatile kept;

static void *multiply() {
    void *operand, *handle;
    cudaMalloc(&operand, 1000); // @operand
    cublasCreate_v2(&handle);   // @create
    cublasSgemm_v2(handle, operand);
    return handle;
}

SCENE(destroyed) { cublasDestroy_v2(multiply()); }
SCENE(lost_handle) { multiply(); }
SCENE(kept_handle) { kept = multiply(); }

int main(int, char **argv) { return play(argv[1]); }
