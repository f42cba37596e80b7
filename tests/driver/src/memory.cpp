// Plain, pitched, managed and pinned memory, and the end of every kind.
#include "memory.h"
#include "streams.h"
#include <sys/mman.h>
#include <unistd.h>

namespace driver {

AddressMap<Allocation> &allocations() {
    static Immortal<AddressMap<Allocation>> all;
    return all.value;
}

Allocation &record(const Allocation &allocation) {
    return allocations().try_emplace(allocation.address, allocation).first->second;
}

Allocation *containing(CUdeviceptr address) {
    auto after = allocations().upper_bound(address);
    if (after == allocations().begin())
        return nullptr;
    Allocation &before = std::prev(after)->second;
    return address - before.address < before.size ? &before : nullptr;
}

Allocation &starting_at(CUdeviceptr address) {
    Allocation *found = containing(address);
    require(found && found->address == address && found->status == Status::Live);
    return *found;
}

Allocation &allocate_on_device(size_t size, Kind kind, CUdevice ordinal, Context *owner) {
    require(size > 0);
    charge(ordinal, size);
    try {
        return record({state->addresses.take(size), size, kind, ordinal, owner});
    } catch (const Failure &) {
        refund(ordinal, size);
        throw;
    }
}

void release(Allocation &allocation) {
    CUdeviceptr address = allocation.address;
    switch (allocation.kind) {
    case Kind::Graph:
        refund(allocation.device, allocation.size);
        allocation.status = Status::Dormant;
        return;
    case Kind::Plain:
    case Kind::Pooled:
        refund(allocation.device, allocation.size);
        state->addresses.give(address, allocation.size);
        break;
    case Kind::Ipc:
    case Kind::Imported:
        close(allocation.file);
        state->addresses.give(address, allocation.size);
        break;
    case Kind::HostPooled:
    case Kind::Managed:
    case Kind::Pinned:
        munmap(reinterpret_cast<void *>(address), allocation.size);
        break;
    case Kind::Mapped:
        // Takes the host's access away, if it had any.
        mmap(reinterpret_cast<void *>(address), allocation.size, PROT_NONE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        drop_mapping(*allocation.physical);
        break;
    case Kind::Registered:
        break;
    }
    allocations().erase(allocations().find(address));
}

void release_memory_of(const Context &context) {
    for (auto next = allocations().begin(); next != allocations().end();)
        if (Allocation &allocation = next++->second; allocation.owner == &context)
            release(allocation);
}

// It does not count against the device's capacity.
CUdeviceptr map_host_memory(size_t size, Kind kind, CUdevice ordinal, Context *owner) {
    require(size > 0);
    int sharing = kind == Kind::Managed ? MAP_PRIVATE : MAP_SHARED;
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    auto address = reinterpret_cast<CUdeviceptr>(memory);
    keep_copies(address);
    return record({address, size, kind, ordinal, owner}).address;
}

namespace {

CUdeviceptr map_in_context(size_t size, Kind kind) {
    Context &context = current_context();
    forbid_during_strict_capture();
    return map_host_memory(size, kind, context.device, &context);
}

// A free waits for the work of the memory's context.
void wait_and_release(Allocation &allocation) {
    forbid_during_strict_capture();
    if (Context *owner = allocation.owner) {
        finish_work(*owner);
        require(!owner->fault, owner->fault);
    }
    release(allocation);
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
    return entry([&] {
        Context &context = current_context();
        require(out);
        forbid_during_strict_capture();
        *out = allocate_on_device(size, Kind::Plain, context.device, &context).address;
    });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                            unsigned element_size) {
    size_t row = round_up(width, 512), size;
    bool valid_element = element_size == 4 || element_size == 8 || element_size == 16;
    if (!pitch || !valid_element || __builtin_mul_overflow(row, height, &size))
        return entry([] { require(false); });
    *pitch = row;
    return cuMemAlloc_v2(out, size);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) {
    return entry([&] {
        require(out && (flags == 1 || flags == 2));
        *out = map_in_context(size, Kind::Managed);
    });
}

// Only a whole allocation can be attached.
CUresult cuStreamAttachMemAsync(CUstream on, CUdeviceptr address, size_t size, unsigned) {
    return entry([&] {
        stream_for_work(on);
        Allocation &allocation = starting_at(address);
        require(allocation.kind == Kind::Managed && (size == 0 || size == allocation.size));
    });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return entry([&] {
        if (!address)
            return;
        Allocation &allocation = starting_at(address);
        Kind kind = allocation.kind;
        require(kind == Kind::Plain || kind == Kind::Pooled || kind == Kind::Graph ||
                kind == Kind::Managed || kind == Kind::Imported || kind == Kind::HostPooled);
        wait_and_release(allocation);
    });
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned) {
    return entry([&] {
        require(out);
        *out = reinterpret_cast<void *>(map_in_context(size, Kind::Pinned));
    });
}

CUresult cuMemAllocHost_v2(void **out, size_t size) { return cuMemHostAlloc(out, size, 0); }

CUresult cuMemFreeHost(void *memory) {
    return entry([&] {
        if (!memory)
            return;
        Allocation &allocation = starting_at(reinterpret_cast<CUdeviceptr>(memory));
        require(allocation.kind == Kind::Pinned);
        wait_and_release(allocation);
    });
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, unsigned) {
    return entry([&] {
        Context &context = current_context();
        forbid_during_strict_capture();
        auto address = reinterpret_cast<CUdeviceptr>(memory);
        require(memory && size > 0 && !state->addresses.contains(address, 1));
        auto next = allocations().lower_bound(address);
        require(!containing(address) &&
                    (next == allocations().end() || next->first - address >= size),
                CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        keep_copies(address);
        record({address, size, Kind::Registered, context.device, &context});
    });
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags) {
    return cuMemHostRegister_v2(memory, size, flags);
}

CUresult cuMemHostUnregister(void *memory) {
    return entry([&] {
        auto address = reinterpret_cast<CUdeviceptr>(memory);
        Allocation *allocation = containing(address);
        require(allocation && allocation->kind == Kind::Registered,
                CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        wait_and_release(starting_at(address));
    });
}

size_t standInLiveAllocations() {
    size_t count = 0;
    entry([&] {
        for (auto &[address, allocation] : allocations())
            count += allocation.status == Status::Live;
    });
    return count;
}
