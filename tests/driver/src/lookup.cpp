// cuGetProcAddress.
#include "driver.h"
#include <string_view>

namespace driver {
namespace {

struct Variant {
    const char *symbol;
    int version;
    void *function, *twin;

    // A lookup names a function without its "_v2".
    bool is_named(std::string_view name) const {
        std::string_view whole = symbol;
        return whole.substr(0, whole.find('_')) == name;
    }
};

#define ENTRY(symbol, version, parameters) {#symbol, version, (void *)symbol, (void *)symbol},
#define TWINNED(symbol, version, suffix, count, parameters) \
    {#symbol, version, (void *)symbol, (void *)symbol##suffix},
// The variants of one function are listed oldest first.
const Variant variants[] = {
#include <stand_in_cuda_entries.h>
};
#undef ENTRY
#undef TWINNED

} // namespace
} // namespace driver

using namespace driver;

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *status) {
    return result_of([&] {
        require(name && version <= api_version);
        require(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
        bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
        int miss = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        checked(function) = nullptr;
        for (const Variant &variant : variants) {
            if (!variant.is_named(name))
                continue;
            miss = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
            if (variant.version <= version)
                *function = per_thread ? variant.twin : variant.function;
        }
        if (status)
            *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : miss;
    });
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    CUresult result = cuGetProcAddress_v2(name, function, version, flags, nullptr);
    return result == CUDA_SUCCESS && !*function ? CUDA_ERROR_NOT_FOUND : result;
}
