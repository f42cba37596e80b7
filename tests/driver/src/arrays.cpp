// Arrays and mipmapped arrays.
#include "memory.h"
#include "streams.h"

namespace driver {

Array::~Array() {
    refund(owner->device, size);
    state->addresses.give(address, size);
}

namespace {

// It takes up its bytes, and nothing can use them.
struct MipmappedArray : Object {
    using Handle = CUmipmappedArray;
    ~MipmappedArray() override { refund(owner->device, size); }
    size_t size = 0;
};

size_t channel_bytes(int format) {
    switch (format) {
    case 0x01: // Unsigned and signed integers of 8 bits,
    case 0x08:
        return 1;
    case 0x02: // of 16 bits, and half floats,
    case 0x09:
    case 0x10:
        return 2;
    case 0x03: // of 32 bits, and floats.
    case 0x0a:
    case 0x20:
        return 4;
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

size_t extent(size_t full, unsigned level) { return std::max<size_t>(full >> level, 1); }

size_t row_bytes(const CUDA_ARRAY3D_DESCRIPTOR &shape, unsigned level) {
    unsigned channels = shape.NumChannels;
    require(shape.Width > 0 && (channels == 1 || channels == 2 || channels == 4));
    require(std::max({shape.Width, shape.Height, shape.Depth}) <= 1 << 17);
    return extent(shape.Width, level) * channels * channel_bytes(shape.Format);
}

size_t level_bytes(const CUDA_ARRAY3D_DESCRIPTOR &shape, unsigned level) {
    return row_bytes(shape, level) * extent(shape.Height, level) * extent(shape.Depth, level);
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return entry([&] {
        Context &context = current_context();
        require(out);
        forbid_during_strict_capture();
        size_t size = level_bytes(checked(shape), 0);
        charge(context.device, size);
        CUdeviceptr address = state->addresses.take(size);
        Array &array = create<Array>(&context);
        array.address = address;
        array.size = size;
        array.is_mappable = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
        array.row_bytes = row_bytes(*shape, 0);
        *out = handle(&array);
    });
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *flat) {
    if (!flat)
        return cuArray3DCreate_v2(out, nullptr);
    CUDA_ARRAY3D_DESCRIPTOR shape{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return cuArray3DCreate_v2(out, &shape);
}

CUresult cuArrayDestroy(CUarray name) {
    return entry([&] {
        Array &array = object<Array>(name);
        finish_work(*array.owner);
        destroy(array);
    });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels) {
    return entry([&] {
        Context &context = current_context();
        require(out);
        forbid_during_strict_capture();
        size_t size = level_bytes(checked(shape), 0);
        size_t longest = std::max({shape->Width, shape->Height, shape->Depth});
        for (unsigned level = 1; level < levels && longest >> level; level++)
            size += level_bytes(*shape, level);
        charge(context.device, size);
        MipmappedArray &array = create<MipmappedArray>(&context);
        array.size = size;
        *out = handle(&array);
    });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray name) {
    return entry([&] { destroy(object<MipmappedArray>(name)); });
}
