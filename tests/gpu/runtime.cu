// The scenes of scripts/gpu-check that go through the CUDA runtime. With "leak" it loses a buffer,
// and with "reset" it loses one and resets the device.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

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

// A kernel's result comes back through pinned memory.
void compute() {
    int *values, *last;
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&values, 64 * sizeof(int)));
    OK(cudaMallocHost(&last, sizeof(int)));
    number<<<1, 64, 0, stream>>>(values);
    OK(cudaMemcpyAsync(last, values + 63, sizeof(int), cudaMemcpyDeviceToHost, stream));
    OK(cudaStreamSynchronize(stream));
    if (*last != 63)
        exit(1);
    OK(cudaFreeHost(last));
    OK(cudaFree(values));
    OK(cudaStreamDestroy(stream));
}

int main(int argc, char **argv) {
    compute();
    std::thread first(compute), second(compute);
    first.join();
    second.join();
    if (argc > 1)
        lose_workspace();
    if (argc > 1 && strcmp(argv[1], "reset") == 0)
        OK(cudaDeviceReset());
}
