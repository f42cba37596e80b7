// Questions about an address.
#include "memory.h"

namespace driver {
namespace {

Allocation *live_around(CUdeviceptr address) {
    Allocation *allocation = containing(address);
    return allocation && allocation->status == Status::Live ? allocation : nullptr;
}

// An unknown address has zero for every attribute.
void store_attribute(void *out, int attribute, CUdeviceptr address, const Allocation *known) {
    const Allocation &found = known ? *known : Allocation{};
    bool on_host = found.kind == Kind::Pinned || found.kind == Kind::Registered;
    auto store = [&](auto value) {
        using Value = decltype(value);
        checked(static_cast<Value *>(out)) = known ? value : Value{};
    };
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return store(handle(found.owner));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return store(int(on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE));
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return store(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return store(found.host_can_read() ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return store(found.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return store(int(found.kind == Kind::Managed));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return store(found.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return store(found.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return store(found.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return store(1);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return store(handle(found.pool));
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    return entry([&] {
        current_context();
        Allocation *allocation = live_around(address);
        require(allocation, CUDA_ERROR_NOT_FOUND);
        if (base)
            *base = allocation->address;
        if (size)
            *size = allocation->size;
    });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *memory, unsigned) {
    return entry([&] {
        auto address = reinterpret_cast<CUdeviceptr>(memory);
        require(checked(live_around(address)).host_can_read());
        checked(out) = address;
    });
}

CUresult cuPointerGetAttribute(void *out, int attribute, CUdeviceptr address) {
    return entry([&] {
        Allocation &allocation = checked(live_around(address));
        require(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || allocation.host_can_read());
        store_attribute(out, attribute, address, &allocation);
    });
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **outs, CUdeviceptr address) {
    return entry([&] {
        require(attributes && outs);
        for (unsigned i = 0; i < count; i++)
            store_attribute(outs[i], attributes[i], address, live_around(address));
    });
}
