// The cuMemset family. Even without "Async", a fill of device memory is only queued.
#include "memory.h"
#include "streams.h"

namespace driver {
namespace {

template <class Value>
CUresult fill(CUdeviceptr address, size_t pitch, Value value, size_t width, size_t height,
              CUstream on, bool waits_for_host_memory, const char *name = __builtin_FUNCTION()) {
    auto body = [&] {
        Stream &stream = stream_for_work(on);
        if (width == 0 || height == 0)
            return;
        size_t row_bytes = width * sizeof value;
        require(address % sizeof value == 0 && (height == 1 || pitch >= row_bytes));
        require_allocated(address, pitch * (height - 1) + row_bytes);
        submit(stream, [=] {
            std::vector<Value> row(width, value);
            for (size_t y = 0; y < height; y++)
                write_bytes(address + y * pitch, row.data(), row_bytes);
        });
        if (waits_for_host_memory && containing(address)->host_can_read())
            synchronise(stream);
    };
    return entry(body, name);
}

} // namespace
} // namespace driver

#define FILLS(bits)                                                                             \
    CUresult cuMemsetD##bits##_v2(CUdeviceptr to, uint##bits##_t value, size_t count) {         \
        return driver::fill(to, 0, value, count, 1, nullptr, true);                             \
    }                                                                                           \
    CUresult cuMemsetD##bits##Async(CUdeviceptr to, uint##bits##_t value, size_t count,         \
                                    CUstream on) {                                              \
        return driver::fill(to, 0, value, count, 1, on, false);                                 \
    }                                                                                           \
    CUresult cuMemsetD2D##bits##_v2(CUdeviceptr to, size_t pitch, uint##bits##_t value,         \
                                    size_t width, size_t height) {                              \
        return driver::fill(to, pitch, value, width, height, nullptr, true);                    \
    }                                                                                           \
    CUresult cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, uint##bits##_t value,       \
                                      size_t width, size_t height, CUstream on) {               \
        return driver::fill(to, pitch, value, width, height, on, false);                        \
    }
FILLS(8)
FILLS(16)
FILLS(32)
#undef FILLS
