// As much of the CUDA runtime as a framework's pool needs, over the stand-in driver, on which NVIDIA's
// own runtime cannot start. The script adds whatever else a client imports, as functions that end the process.
#include <stand_in_cuda.h>
#include <string.h>

enum { SUCCESS = 0, NO_MEMORY = 2 };

static __thread int last_error;

static void use_device(void) {
    CUcontext context = NULL;
    cuInit(0);
    cuCtxGetCurrent(&context);
    if (!context && cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS)
        cuCtxSetCurrent(context);
}

int cudaMalloc(void **address, size_t size) {
    use_device();
    return cuMemAlloc_v2((CUdeviceptr *)address, size) ? last_error = NO_MEMORY : SUCCESS;
}

int cudaFree(void *address) {
    use_device();
    return address ? cuMemFree_v2((CUdeviceptr)address) : SUCCESS;
}

int cudaMemGetInfo(size_t *available, size_t *total) {
    use_device();
    return cuMemGetInfo_v2(available, total);
}

int cudaGetLastError(void) {
    int error = last_error;
    return last_error = SUCCESS, error;
}

// The structure differs between releases. It begins with the name, a UUID, an LUID and its mask.
int cudaGetDeviceProperties(char *properties, int device) {
    size_t available;
    memset(properties, 0, 288);
    return cudaMemGetInfo(&available, (size_t *)(properties + 288));
}

int cudaGetDeviceProperties_v2(char *properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

static int unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

// PyTorch wants an address for every name, though it calls few.
int cudaGetDriverEntryPointByVersion(const char *name, void **found, unsigned version,
                                     unsigned long long flags, int *status) {
    if (cuGetProcAddress_v2(name, found, version, flags, NULL) != CUDA_SUCCESS || !*found)
        *found = unsupported;
    return *status = 0, SUCCESS;
}

int cudaGetDeviceCount(int *count) { return *count = 1, SUCCESS; }
int cudaGetDevice(int *device) { return *device = 0, SUCCESS; }
int cudaSetDevice(int device) { return use_device(), SUCCESS; }
int cudaDeviceSynchronize(void) { return SUCCESS; }
int cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }
int cudaDeviceGetStreamPriorityRange(int *low, int *high) { return *low = *high = 0, SUCCESS; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0, SUCCESS; }
int cudaStreamGetCaptureInfo(void *stream, int *status) { return *status = 0, SUCCESS; }
int cudaThreadExchangeStreamCaptureMode(int *mode) { return SUCCESS; }
const char *cudaGetErrorName(int error) { return "cudaError"; }
const char *cudaGetErrorString(int error) { return "an error of the mock runtime"; }
