// The CUDA driver, opened at run time so that the library also loads where there is none.
#pragma once

#include <dlfcn.h>
#include <stand_in_cuda.h>
#include <stdexcept>
#include <string>

// Looks the function up anew on every call.
#define CUDA(function, ...) \
    check(#function, reinterpret_cast<decltype(&function)>(driver_symbol(#function))(__VA_ARGS__))

static void *driver_symbol(const char *name) {
    static void *driver = dlopen("libcuda.so", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, name) : nullptr;
    if (!symbol)
        throw std::runtime_error(std::string("no CUDA driver has ") + name);
    return symbol;
}

static void check(const char *name, CUresult result) {
    if (result != CUDA_SUCCESS)
        throw std::runtime_error(std::string(name) + " returned " + std::to_string(result));
}

// Makes device 0's context current. It lasts until the program's static destructors run.
static void use_device() {
    static struct Context {
        Context() {
            CUDA(cuInit, 0);
            CUDA(cuDevicePrimaryCtxRetain, &handle, 0);
        }
        ~Context() { CUDA(cuDevicePrimaryCtxRelease_v2, 0); }
        CUcontext handle;
    } context;
    CUDA(cuCtxSetCurrent, context.handle);
}
