// Physical memory, reserved addresses and the mappings between them.
#include "memory.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace driver {

// It goes once it is both released and unmapped.
struct Physical : Object {
    int file = -1;
    size_t size = 0;
    CUdevice device = 0;
    // Imported memory is its exporter's to account for.
    bool charged = false, on_host = false;
    unsigned references = 1, mappings = 0;
};

namespace {

AddressMap<size_t> &reservations() {
    static Immortal<AddressMap<size_t>> sizes;
    return sizes.value;
}

CUmemGenericAllocationHandle number_of(Physical &physical) {
    return reinterpret_cast<CUmemGenericAllocationHandle>(&physical);
}

Physical &physical_numbered(CUmemGenericAllocationHandle number) {
    auto &physical = object<Physical>(reinterpret_cast<void *>(number), CUDA_ERROR_INVALID_VALUE);
    require(physical.references > 0);
    return physical;
}

Physical &make_physical(int file, size_t size) {
    Physical &physical = create<Physical>(nullptr);
    physical.file = file;
    physical.size = size;
    return physical;
}

void destroy_if_unused(Physical &physical) {
    if (physical.references || physical.mappings)
        return;
    if (physical.charged)
        refund(physical.device, physical.size);
    close(physical.file);
    destroy(physical);
}

bool is_whole(size_t size) { return size > 0 && size % granularity == 0; }

bool has_mappings(CUdeviceptr address, size_t size) {
    auto next = allocations().lower_bound(address);
    return containing(address) || (next != allocations().end() && next->first - address < size);
}

// The mappings that make up exactly this range.
std::vector<Allocation *> mappings_of(CUdeviceptr address, size_t size) {
    std::vector<Allocation *> mappings;
    for (size_t done = 0; done < size; done += mappings.back()->size) {
        mappings.push_back(&starting_at(address + done));
        require(mappings.back()->kind == Kind::Mapped && mappings.back()->size <= size - done);
    }
    require(!mappings.empty());
    return mappings;
}

} // namespace

void drop_mapping(Physical &physical) {
    physical.mappings--;
    destroy_if_unused(physical);
}

} // namespace driver

using namespace driver;

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *, int) {
    return entry([&] { checked(out) = granularity; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long) {
    return entry([&] {
        require(out && is_whole(size) && checked(properties).type == CU_MEM_ALLOCATION_TYPE_PINNED);
        bool on_host = is_host(properties->location);
        charge(properties->location.id, on_host ? 0 : size);
        Physical &physical = make_physical(memfd_create("physical", MFD_CLOEXEC), size);
        physical.device = properties->location.id;
        physical.on_host = on_host;
        physical.charged = !on_host;
        if (ftruncate(physical.file, size) != 0) {
            physical.references = 0;
            destroy_if_unused(physical);
            throw Failure{CUDA_ERROR_OPERATING_SYSTEM};
        }
        *out = number_of(physical);
    });
}

// It can be mapped and released, and nothing can be bound to it.
CUresult cuMulticastCreate(CUmemGenericAllocationHandle *out,
                           const CUmulticastObjectProp *properties) {
    return entry([&] {
        require(out && is_whole(checked(properties).size));
        *out = number_of(make_physical(memfd_create("multicast", MFD_CLOEXEC), properties->size));
    });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    return entry([&] {
        Allocation &mapping = checked(containing(reinterpret_cast<CUdeviceptr>(address)));
        checked(out) = number_of(checked(mapping.physical));
        mapping.physical->references++;
    });
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle number, int type,
                                      unsigned long long) {
    return entry([&] {
        require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        *static_cast<int *>(out) = dup(physical_numbered(number).file);
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shared, int type) {
    return entry([&] {
        int file = reinterpret_cast<intptr_t>(shared);
        off_t size = lseek(file, 0, SEEK_END);
        require(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && is_whole(size));
        *out = number_of(make_physical(fcntl(file, F_DUPFD_CLOEXEC, 0), size));
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle number) {
    return entry([&] {
        Physical &physical = physical_numbered(number);
        physical.references--;
        destroy_if_unused(physical);
    });
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t aligned_to, CUdeviceptr,
                             unsigned long long) {
    return entry([&] {
        require(out && is_whole(size) && (aligned_to & (aligned_to - 1)) == 0);
        *out = state->addresses.take(size, std::max(aligned_to, granularity));
        reservations()[*out] = size;
    });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return entry([&] {
        auto reservation = reservations().find(address);
        require(reservation != reservations().end() && reservation->second == size);
        require(!has_mappings(address, size));
        reservations().erase(reservation);
        state->addresses.give(address, size);
    });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle number, unsigned long long) {
    return entry([&] {
        Physical &physical = physical_numbered(number);
        require(offset == 0, CUDA_ERROR_NOT_SUPPORTED);
        require(address % granularity == 0 && is_whole(size) && size <= physical.size);
        auto after = reservations().upper_bound(address);
        require(after != reservations().begin());
        auto [start, reserved] = *std::prev(after);
        require(address + size <= start + reserved && !has_mappings(address, size));
        Allocation &mapping = record({address, size, Kind::Mapped, physical.device, nullptr});
        mapping.file = physical.file;
        mapping.physical = &physical;
        mapping.accessible = false;
        physical.mappings++;
        keep_copies(address);
    });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t) {
    return entry([&] {
        for (Allocation *mapping : mappings_of(address, size)) {
            if (!is_host(checked(access).location)) {
                mapping->accessible = access->flags != 0;
                continue;
            }
            require(mapping->physical->on_host);
            int protection = access->flags ? PROT_READ | PROT_WRITE : PROT_NONE;
            mmap(reinterpret_cast<void *>(mapping->address), mapping->size, protection,
                 MAP_FIXED | MAP_SHARED, mapping->file, 0);
        }
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    return entry([&] {
        for (Allocation *mapping : mappings_of(address, size))
            release(*mapping);
    });
}

// The list is checked, and no array gets any bytes by it.
CUresult cuMemMapArrayAsync(CUarrayMapInfo *list, unsigned count, CUstream) {
    return entry([&] {
        require(list);
        for (CUarrayMapInfo *change = list; change < list + count; change++) {
            require(object<Array>(change->array).is_mappable);
            if (change->memOperationType == CU_MEM_OPERATION_TYPE_MAP)
                physical_numbered(change->memHandle);
            else
                require(change->memOperationType == CU_MEM_OPERATION_TYPE_UNMAP && !change->memHandle);
        }
    });
}
