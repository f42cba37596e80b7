// The cuMemcpy family. Every copy is a rectangle, perhaps of one row.
#include "memory.h"
#include "streams.h"

namespace driver {
namespace {

struct Side {
    int type;
    CUdeviceptr address;
    size_t pitch = 0;
};

struct Copy {
    Side to, from;
    size_t width, height = 1;
};

enum class Call { Blocking, Async };

Side host(const void *memory) {
    return {CU_MEMORYTYPE_HOST, reinterpret_cast<CUdeviceptr>(memory)};
}
Side on_device(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
Side either(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }

size_t span(const Side &side, const Copy &copy) {
    return side.pitch * (copy.height - 1) + copy.width;
}

// Checks one side, and says whether it is ordinary host memory, which the driver does not know.
bool check_and_is_pageable(const Side &side, const Copy &copy) {
    require(side.address && (copy.height == 1 || side.pitch >= copy.width));
    if (side.type == CU_MEMORYTYPE_ARRAY)
        return false;
    if (side.type != CU_MEMORYTYPE_DEVICE && !state->addresses.contains(side.address, 1))
        return !containing(side.address);
    require(side.type != CU_MEMORYTYPE_HOST);
    require_allocated(side.address, span(side, copy));
    return false;
}

std::vector<char> gather(const Copy &copy) {
    std::vector<char> rows(copy.width * copy.height);
    for (size_t y = 0; y < copy.height; y++)
        read_bytes(copy.from.address + y * copy.from.pitch, &rows[y * copy.width], copy.width);
    return rows;
}

void scatter(const Copy &copy, const std::vector<char> &rows) {
    for (size_t y = 0; y < copy.height; y++)
        write_bytes(copy.to.address + y * copy.to.pitch, &rows[y * copy.width], copy.width);
}

// Even an async call is done with pageable memory when it returns.
void start(const Copy &copy, CUstream on, Call call) {
    Stream &stream = stream_for_work(on);
    if (call == Call::Blocking)
        forbid_capture_of(stream);
    if (copy.width == 0 || copy.height == 0)
        return;
    bool to_pageable = check_and_is_pageable(copy.to, copy);
    bool from_pageable = check_and_is_pageable(copy.from, copy);
    if (from_pageable && !stream.capture)
        submit(stream, [copy, rows = gather(copy)] { scatter(copy, rows); });
    else
        submit(stream, [copy] { scatter(copy, gather(copy)); });
    if (call == Call::Blocking || (to_pageable && !stream.capture))
        synchronise(stream);
}

CUresult copy_now(const Copy &copy) {
    return entry([&] { start(copy, nullptr, Call::Blocking); });
}

CUresult copy_later(const Copy &copy, CUstream on) {
    return entry([&] { start(copy, on, Call::Async); });
}

Copy rectangle(const CUDA_MEMCPY2D &p) {
    Copy copy{{}, {}, p.WidthInBytes, p.Height};
    auto corner = [&](int type, const void *memory, CUdeviceptr address, CUarray name, size_t pitch,
                      size_t x, size_t y) {
        Side side{type, type == CU_MEMORYTYPE_HOST ? host(memory).address : address, pitch};
        if (type == CU_MEMORYTYPE_ARRAY) {
            Array &array = object<Array>(name);
            require(x + copy.width <= array.row_bytes);
            require(y + copy.height <= array.size / array.row_bytes);
            side = {type, array.address, array.row_bytes};
        }
        side.address += y * side.pitch + x;
        return side;
    };
    copy.to = corner(p.dstMemoryType, p.dstHost, p.dstDevice, p.dstArray, p.dstPitch, p.dstXInBytes,
                     p.dstY);
    copy.from = corner(p.srcMemoryType, p.srcHost, p.srcDevice, p.srcArray, p.srcPitch,
                       p.srcXInBytes, p.srcY);
    return copy;
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy_now({either(to), either(from), size});
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return copy_now({on_device(to), host(from), size});
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return copy_now({host(to), on_device(from), size});
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copy_now({on_device(to), on_device(from), size});
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size) {
    return cuMemcpyDtoD_v2(to, from, size);
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D *copy) {
    return entry([&] { start(rectangle(checked(copy)), nullptr, Call::Blocking); });
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *copy) { return cuMemcpy2D_v2(copy); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    return copy_later({either(to), either(from), size}, on);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream on) {
    return copy_later({on_device(to), host(from), size}, on);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream on) {
    return copy_later({host(to), on_device(from), size}, on);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
    return copy_later({on_device(to), on_device(from), size}, on);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                           CUstream on) {
    return cuMemcpyDtoDAsync_v2(to, from, size, on);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream on) {
    return entry([&] { start(rectangle(checked(copy)), on, Call::Async); });
}
