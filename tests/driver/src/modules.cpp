// Modules, libraries and kernels. No code is read or run.
#include "streams.h"
#include <unistd.h>

namespace driver {
namespace {

// The address of `functions` is the handle of every function in it.
struct Module : Object {
    using Handle = CUmodule;
    char functions;
};

struct Library : Object {
    using Handle = CUlibrary;
    char functions;
};

void require_file(const char *path) {
    require(access(&checked(path), R_OK) == 0, CUDA_ERROR_FILE_NOT_FOUND);
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    return entry([&] {
        require(out && image);
        *out = handle(&create<Module>(&current_context()));
    });
}

CUresult cuModuleLoad(CUmodule *out, const char *path) {
    CUresult result = entry([&] { require_file(path); });
    return result ? result : cuModuleLoadData(out, path);
}

CUresult cuModuleLoadFatBinary(CUmodule *out, const void *image) {
    return cuModuleLoadData(out, image);
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned, int *, void **) {
    return cuModuleLoadData(out, image);
}

CUresult cuModuleUnload(CUmodule name) {
    return entry([&] { destroy(object<Module>(name)); });
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule name, const char *) {
    return entry(
        [&] { checked(out) = reinterpret_cast<CUfunction>(&object<Module>(name).functions); });
}

// A library belongs to no context.
CUresult cuLibraryLoadData(CUlibrary *out, const void *image, int *, void **, unsigned, int *,
                           void **, unsigned) {
    return entry([&] {
        require(out && image);
        *out = handle(&create<Library>(nullptr));
    });
}

CUresult cuLibraryLoadFromFile(CUlibrary *out, const char *path, int *, void **, unsigned, int *,
                               void **, unsigned) {
    CUresult result = entry([&] { require_file(path); });
    return result ? result : cuLibraryLoadData(out, path, nullptr, nullptr, 0, nullptr, nullptr, 0);
}

CUresult cuLibraryUnload(CUlibrary name) {
    return entry([&] { destroy(object<Library>(name)); });
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary name, const char *) {
    return entry(
        [&] { checked(out) = reinterpret_cast<CUkernel>(&object<Library>(name).functions); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream on, void **, void **) {
    return entry([&] {
        require(function, CUDA_ERROR_INVALID_HANDLE);
        submit(stream_for_work(on), [] {});
    });
}
