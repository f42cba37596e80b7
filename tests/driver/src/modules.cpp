// Modules, libraries and kernels. No code is read or run, but one kernel is known by its name.
#include "streams.h"
#include <cstring>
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

// Its address is the handle of write_bytes(address, count), which stores that many bytes of 0x5a.
char write_bytes_kernel;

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

CUresult cuModuleGetFunction(CUfunction *out, CUmodule name, const char *function) {
    return entry([&] {
        char *other = &object<Module>(name).functions;
        bool writes = strcmp(&checked(function), "write_bytes") == 0;
        checked(out) = reinterpret_cast<CUfunction>(writes ? &write_bytes_kernel : other);
    });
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
                        unsigned, unsigned, CUstream on, void **arguments, void **) {
    if (function == reinterpret_cast<CUfunction>(&write_bytes_kernel)) {
        std::vector<char> bytes(*static_cast<unsigned *>(arguments[1]), 0x5a);
        CUdeviceptr address = *static_cast<CUdeviceptr *>(arguments[0]);
        return standInLaunchWrite(address, bytes.data(), bytes.size(), on);
    }
    return entry([&] {
        require(function, CUDA_ERROR_INVALID_HANDLE);
        submit(stream_for_work(on), [] {});
    });
}
