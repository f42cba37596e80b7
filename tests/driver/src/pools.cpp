// Stream-ordered allocation.
#include "memory.h"
#include "streams.h"
#include <algorithm>

namespace driver {
namespace {

Pool &pool_named(CUmemoryPool pool) { return object<Pool>(pool, CUDA_ERROR_INVALID_VALUE); }

Pool &make_pool(CUmemLocation location, int type) {
    require(type == CU_MEM_ALLOCATION_TYPE_PINNED || type == CU_MEM_ALLOCATION_TYPE_MANAGED);
    device(location.id);
    Pool &pool = create<Pool>(nullptr);
    pool.device = location.id;
    pool.on_host = is_host(location);
    pool.managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    return pool;
}

// Like the real driver, hands out again at once what the same stream is going to free.
Allocation *take_over(Stream &stream, size_t size, Pool &pool) {
    for (auto address = stream.freeing.begin(); address != stream.freeing.end(); ++address) {
        Allocation *old = containing(*address);
        if (!old || old->status != Status::Freeing || old->kind != Kind::Pooled ||
            old->pool != &pool || round_up(old->size, alignment) != round_up(size, alignment))
            continue;
        stream.freeing.erase(address);
        old->size = size;
        old->status = Status::Live;
        old->id = next_serial();
        return old;
    }
    return nullptr;
}

CUdeviceptr allocate_in_order(Stream &stream, size_t size, Pool &pool) {
    if (size == 0)
        return 0;
    if (stream.capture)
        return add_allocation(recording_of(stream), size, pool.device);
    if (pool.on_host || pool.managed) {
        CUdeviceptr address = map_host_memory(size, Kind::HostPooled, pool.device, nullptr);
        // No device has been given access to a host pool.
        containing(address)->accessible = pool.managed;
        return address;
    }
    if (Allocation *old = take_over(stream, size, pool))
        return old->address;
    if (size > state->capacity - device(pool.device).used)
        finish_work(*stream.owner);
    Allocation &allocation = allocate_on_device(size, Kind::Pooled, pool.device, nullptr);
    allocation.pool = &pool;
    return allocation.address;
}

} // namespace

void free_in_order(Stream &stream, CUdeviceptr address) {
    Allocation &allocation = starting_at(address);
    Kind kind = allocation.kind;
    require(kind != Kind::Managed, CUDA_ERROR_NOT_SUPPORTED);
    require(kind == Kind::Plain || kind == Kind::Pooled || kind == Kind::Graph ||
            kind == Kind::Imported || kind == Kind::HostPooled);
    allocation.status = Status::Freeing;
    stream.freeing.push_back(address);
    submit(stream, [address, id = allocation.id, &freeing = stream.freeing] {
        Allocation *freed = containing(address);
        if (!freed || freed->id != id)
            return;
        freeing.erase(std::remove(freeing.begin(), freeing.end(), address), freeing.end());
        release(*freed);
    });
}

} // namespace driver

using namespace driver;

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream on) {
    return entry([&] {
        require(out);
        Stream &stream = stream_for_work(on);
        *out = allocate_in_order(stream, size, *device(stream.owner->device).current_pool);
    });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream on) {
    return entry([&] {
        require(out);
        *out = allocate_in_order(stream_for_work(on), size, pool_named(pool));
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream on) {
    return entry([&] {
        Stream &stream = stream_for_work(on);
        if (!address)
            return;
        if (stream.capture)
            add_free(recording_of(stream), address);
        else
            free_in_order(stream, address);
    });
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) {
    return entry([&] {
        require(out && properties);
        *out = handle(&make_pool(properties->location, properties->allocType));
    });
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *out, CUmemLocation *location, int type) {
    return entry([&] {
        static Pool *host_pool, *managed_pool;
        require(out && location);
        Pool *&pool = type == CU_MEM_ALLOCATION_TYPE_MANAGED ? managed_pool
                      : is_host(*location)                   ? host_pool
                                                             : device(location->id).default_pool;
        pool = pool ? pool : &make_pool(*location, type);
        *out = handle(pool);
    });
}

// The pool's live blocks stay.
CUresult cuMemPoolDestroy(CUmemoryPool name) {
    return entry([&] {
        Pool &pool = pool_named(name);
        Device &home = device(pool.device);
        require(&pool != home.default_pool);
        if (home.current_pool == &pool)
            home.current_pool = home.default_pool;
        for (auto &[address, allocation] : allocations())
            if (allocation.pool == &pool)
                allocation.pool = nullptr;
        destroy(pool);
    });
}

// A pool holds nothing back, so there is nothing to trim or to tune.
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
    return entry([&] { pool_named(pool); });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, int, void *) {
    return entry([&] { pool_named(pool); });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice ordinal) {
    return entry([&] { checked(out) = handle(device(ordinal).default_pool); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool *out, CUdevice ordinal) {
    return entry([&] { checked(out) = handle(device(ordinal).current_pool); });
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool name) {
    return entry([&] {
        Pool &pool = pool_named(name);
        require(pool.device == ordinal);
        device(ordinal).current_pool = &pool;
    });
}
