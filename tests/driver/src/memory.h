// The record of every address that the driver has handed out.
#pragma once

#include "driver.h"

namespace driver {

struct Physical;
struct Stream;

struct Pool : Object {
    using Handle = CUmemoryPool;
    CUdevice device = 0;
    bool on_host = false, managed = false;
};

inline bool is_host(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_HOST ||
           location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
}

enum class Kind {
    Plain,
    Pooled,
    // From a pool that is on the host, or managed.
    HostPooled,
    // It keeps its address from one launch to the next.
    Graph,
    Managed,
    Pinned,
    Registered,
    // By cuMemMap.
    Mapped,
    Ipc,
    // From another process's pool, or from another API.
    Imported,
};

enum class Status {
    Live,
    // Freed on a stream that has not got that far.
    Freeing,
    // Graph memory between launches.
    Dormant,
};

struct Allocation {
    CUdeviceptr address;
    size_t size;
    Kind kind;
    CUdevice device;
    // The context that takes it along when it goes, if any.
    Context *owner;
    Status status = Status::Live;
    uint64_t id = next_serial();
    // Where the bytes are, if neither at `address` nor in the address space's own file.
    int file = -1;
    size_t file_offset = 0;
    bool accessible = true;
    // Where it came from, by kind: a Pool, a Physical, or the exporter's pid and id.
    Pool *pool = nullptr;
    Physical *physical = nullptr;
    std::pair<pid_t, uint64_t> exported_as{};
    unsigned times_opened = 1;

    bool host_can_read() const {
        return kind == Kind::Managed || kind == Kind::Pinned || kind == Kind::Registered ||
               kind == Kind::HostPooled;
    }
};

AddressMap<Allocation> &allocations();
Allocation &record(const Allocation &allocation);
Allocation *containing(CUdeviceptr address);
// The live allocation that starts at this address.
Allocation &starting_at(CUdeviceptr address);

Allocation &allocate_on_device(size_t size, Kind kind, CUdevice device, Context *owner);
CUdeviceptr map_host_memory(size_t size, Kind kind, CUdevice device, Context *owner);
void release(Allocation &allocation);
void release_memory_of(const Context &context);
void drop_mapping(Physical &physical);

// Stream-ordered frees, which graphs replay.
void free_in_order(Stream &stream, CUdeviceptr address);

// Requires that allocations which the device may use cover the range.
void require_allocated(CUdeviceptr address, size_t size);
// These take host and device addresses alike, and check nothing.
void read_bytes(CUdeviceptr address, void *bytes, size_t size);
void write_bytes(CUdeviceptr address, const void *bytes, size_t size);

// An array's bytes have an address that the program never sees.
struct Array : Object {
    using Handle = CUarray;
    ~Array() override;
    CUdeviceptr address = 0;
    size_t size = 0, row_bytes = 0;
    // Whether it is sparse, or has deferred mapping.
    bool is_mappable = false;
};

} // namespace driver
