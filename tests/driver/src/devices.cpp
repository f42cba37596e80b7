// The devices, and how much of their memory is in use.
#include "driver.h"
#include <cstdio>

namespace driver {

Device &device(CUdevice ordinal) {
    require(size_t(ordinal) < state->devices.size(), CUDA_ERROR_INVALID_DEVICE);
    return state->devices[ordinal];
}

void charge(CUdevice ordinal, size_t bytes) {
    size_t &used = device(ordinal).used;
    require(bytes <= state->capacity && used + round_up(bytes, alignment) <= state->capacity,
            CUDA_ERROR_OUT_OF_MEMORY);
    used += round_up(bytes, alignment);
}

void refund(CUdevice ordinal, size_t bytes) { device(ordinal).used -= round_up(bytes, alignment); }

namespace {

enum { compute_major = 8, compute_minor = 0 };

int device_attribute(int attribute) {
    switch (attribute) {
    case 1: // Threads in a block.
        return 1024;
    case 10: // Threads in a warp.
        return 32;
    case 14: // The alignment of textures.
        return alignment;
    case 16: // Multiprocessors.
    case 19: // Can map host memory.
    case 41: // Unified addressing.
    case 83: // Managed memory.
    case 99: // Can register host memory.
    case 102: // Virtual memory management.
        return 1;
    case 75:
        return compute_major;
    case 76:
        return compute_minor;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        return setting("STAND_IN_CUDA_POOLS", 1);
    default:
        return 0;
    }
}

template <class Body> CUresult device_entry(CUdevice ordinal, Body body) {
    return entry([&] {
        device(ordinal);
        body();
    });
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuDeviceGetCount(int *count) {
    return entry([&] { checked(count) = state->devices.size(); });
}

CUresult cuDeviceGet(CUdevice *out, int ordinal) {
    return device_entry(ordinal, [&] { checked(out) = ordinal; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
    return device_entry(ordinal, [&] {
        require(name && length > 0);
        snprintf(name, length, "Stand-in GPU %d", ordinal);
    });
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice ordinal) {
    return device_entry(ordinal, [&] { checked(uuid) = {{char(ordinal + 1)}}; });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
    return cuDeviceGetUuid_v2(uuid, ordinal);
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice ordinal) {
    return device_entry(ordinal, [&] { checked(value) = device_attribute(attribute); });
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice ordinal) {
    return device_entry(ordinal, [&] {
        checked(major) = compute_major;
        checked(minor) = compute_minor;
    });
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice ordinal) {
    return device_entry(ordinal, [&] { checked(bytes) = state->capacity; });
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    return entry([&] {
        checked(free) = state->capacity - device(current_context().device).used;
        checked(total) = state->capacity;
    });
}
