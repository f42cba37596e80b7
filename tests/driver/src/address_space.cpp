#include "driver.h"
#include <sys/mman.h>
#include <unistd.h>

namespace driver {

AddressSpace::AddressSpace(size_t size) : file(memfd_create("device", MFD_CLOEXEC)), size(size) {
    require(file >= 0 && ftruncate(file, size) == 0, CUDA_ERROR_OPERATING_SYSTEM);
    void *area = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(area != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    base = reinterpret_cast<CUdeviceptr>(area);
    // The margin gives an underrun of the first block somewhere to land.
    free_ranges[base + size] = size - granularity;
}

CUdeviceptr AddressSpace::take(size_t bytes, size_t aligned_to) {
    require(bytes <= size, CUDA_ERROR_OUT_OF_MEMORY);
    bytes = round_up(bytes, alignment);
    for (auto range = free_ranges.begin(); range != free_ranges.end(); ++range) {
        CUdeviceptr end = range->first, start = end - range->second;
        CUdeviceptr address = round_up(start, aligned_to);
        if (address + bytes > end)
            continue;
        range->second = end - (address + bytes);
        if (range->second == 0)
            free_ranges.erase(range);
        if (address > start)
            free_ranges[address] = address - start;
        keep_copies(address);
        return address;
    }
    throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
}

void AddressSpace::give(CUdeviceptr address, size_t bytes) {
    bytes = round_up(bytes, alignment);
    CUdeviceptr end = address + bytes;
    auto next = free_ranges.lower_bound(address);
    if (next != free_ranges.end() && next->first == address) {
        bytes += next->second;
        next = free_ranges.erase(next);
    }
    if (next != free_ranges.end() && next->first - next->second == end)
        next->second += bytes;
    else
        free_ranges.emplace_hint(next, end, bytes);
}

} // namespace driver
