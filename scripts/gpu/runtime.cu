// The scenes of scripts/gpu-check that go through the CUDA runtime. With an argument, it leaks.
#include <cstdio>
#include <cstdlib>

#define OK(call)                                                          \
    if (cudaError_t error = (call)) {                                     \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error));    \
        exit(1);                                                          \
    }

__global__ void number(int *values) { values[threadIdx.x] = threadIdx.x; }

__attribute__((noinline)) void lose_workspace() {
    void *workspace;
    OK(cudaMalloc(&workspace, 20001));
}

int main(int argc, char **) {
    int *values, last;
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&values, 64 * sizeof(int)));
    number<<<1, 64, 0, stream>>>(values);
    OK(cudaMemcpy(&last, values + 63, sizeof last, cudaMemcpyDeviceToHost));
    if (argc > 1)
        lose_workspace();
    OK(cudaFree(values));
    OK(cudaStreamDestroy(stream));
    return last != 63;
}
