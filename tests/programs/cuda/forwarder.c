// Defines two of the driver's functions and forwards them, as lazy-loading stubs do.
#include <dlfcn.h>
#include <stand_in_cuda.h>

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size) { return REAL(cuMemAlloc_v2)(out, size); }
CUresult cuMemFree_v2(CUdeviceptr address) { return REAL(cuMemFree_v2)(address); }
