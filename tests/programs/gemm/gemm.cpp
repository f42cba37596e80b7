#include "gemm.h"
#include "cuda_driver.h"
#include "predictor.h"
#include <map>
#include <memory>
#include <vector>

// Code generated for one stream, with what it needs on the device. It owns the stream.
struct Kernel {
    Kernel(CUstream stream, int tile) : stream(stream), tile(tile) {
        source.assign(42 * 1024, ' ');                       // @kernel-source
        CUDA(cuModuleLoadData, &module, source.c_str());     // @kernel-module
        CUDA(cuMemAlloc_v2, &tiles, 16 * 1024);              // @kernel-buffer
        CUDA(cuModuleGetFunction, &function, module, "gemm");
    }

    ~Kernel() {
        CUDA(cuMemFree_v2, tiles);
        CUDA(cuModuleUnload, module);
        CUDA(cuStreamDestroy_v2, stream);
    }

    CUstream stream;
    int tile;
    std::string source;
    CUmodule module;
    CUfunction function;
    CUdeviceptr tiles;
};

struct Matrix {
    Matrix(int n, const float *values) : bytes(n * n * sizeof(float)) {
        CUDA(cuMemAlloc_v2, &address, bytes);
        CUDA(cuMemcpyHtoD_v2, address, values, bytes);
    }
    ~Matrix() { CUDA(cuMemFree_v2, address); }

    std::vector<float> download() const {
        std::vector<float> values(bytes / sizeof(float));
        CUDA(cuMemcpyDtoH_v2, values.data(), address, bytes);
        return values;
    }

    size_t bytes;
    CUdeviceptr address;
};

static CUstream make_stream() {
    CUstream stream;
    CUDA(cuStreamCreate, &stream, 0); // @stream
    return stream;
}

void GEMM(int n, const float *a, const float *b, float *c) {
    use_device();
    // Fault 2: every call has a new stream, so this cache only grows. All of it is reachable, and
    // static destructors free it, so no report taken at exit shows it.
    static std::map<CUstream, std::unique_ptr<Kernel>> kernels;
#ifdef FIXED
    static
#endif
    CUstream stream = make_stream();
    std::unique_ptr<Kernel> &kernel = kernels[stream];
    if (!kernel)
        kernel.reset(new Kernel(stream, predict_tile(n))); // @kernel

    Matrix left(n, a), right(n, b);
    unsigned tile = kernel->tile, grid = (n + tile - 1) / tile;
    CUDA(cuLaunchKernel, kernel->function, grid, grid, 1, tile, 1, 1, 0, stream, nullptr, nullptr);
    CUDA(cuStreamSynchronize, stream);

    // The stand-in driver runs no kernels, so the host multiplies what the device was given.
    std::vector<float> x = left.download(), y = right.download();
    for (int i = 0; i < n * n; i++) {
        c[i] = 0;
        for (int k = 0; k < n; k++)
            c[i] += x[i / n * n + k] * y[k * n + i % n];
    }
}

static CUdeviceptr make_workspace(size_t bytes) {
    CUdeviceptr workspace;
    CUDA(cuMemAlloc_v2, &workspace, bytes); // @workspace
    return workspace;
}

struct Trial {
    explicit Trial(int n) : tile(predict_tile(n)) {
        CUDA(cuMemAlloc_v2, &timings, 8 * 1024); // @trial-buffer
    }
    ~Trial() { CUDA(cuMemFree_v2, timings); }

    void run(CUdeviceptr workspace, size_t bytes) {
        CUDA(cuMemsetD8_v2, workspace, tile, bytes);
        CUDA(cuMemcpyDtoD_v2, timings, workspace, 8 * 1024);
    }

    int tile;
    CUdeviceptr timings;
};

void tune(int n) {
    use_device();
    const size_t bytes = 64 * 1024;
    CUdeviceptr workspace = make_workspace(bytes);
    Trial *trial = new Trial(n); // @trial
    trial->run(workspace, bytes);
#ifdef FIXED
    // Fault 3: without this, the workspace is definitely lost.
    CUDA(cuMemFree_v2, workspace);
    // Fault 4: without this, the trial is lost, and through it a device buffer.
    delete trial;
#endif
}
