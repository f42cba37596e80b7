// Reading and writing what is behind an address, and the test-only calls that do it unchecked.
#include "memory.h"
#include "streams.h"
#include <cstring>
#include <unistd.h>

namespace driver {
namespace {

// Calls `in_file(file, offset, done, count)` or `on_host(pointer, done, count)` for each piece.
template <class InFile, class OnHost>
void for_each_piece(CUdeviceptr start, size_t size, InFile in_file, OnHost on_host) {
    for (size_t done = 0, count; done < size; done += count) {
        CUdeviceptr address = start + done;
        count = size - done;
        if (!state->addresses.contains(address, count))
            return on_host(reinterpret_cast<void *>(address), done, count);
        int file = state->addresses.file;
        size_t offset = state->addresses.file_offset(address);
        if (Allocation *allocation = containing(address); allocation && allocation->file >= 0) {
            size_t inside = address - allocation->address;
            file = allocation->file;
            offset = allocation->file_offset + inside;
            count = std::min(count, allocation->size - inside);
        }
        ssize_t moved = in_file(file, offset, done, count);
        require(moved > 0, CUDA_ERROR_OPERATING_SYSTEM);
        count = moved;
    }
}

// Whether a kernel could touch the range without a fault. The driver maps host memory in pages.
bool device_reaches(CUdeviceptr address, size_t size) {
    if (state->addresses.contains(address, size))
        return true;
    auto after = allocations().upper_bound(address);
    if (after == allocations().begin())
        return false;
    Allocation &before = std::prev(after)->second;
    CUdeviceptr end = round_up(before.address + before.size, getpagesize());
    return before.host_can_read() && address < end && size <= end - address;
}

} // namespace

void require_allocated(CUdeviceptr address, size_t size) {
    // Only neighbouring mappings of cuMemMap join up.
    for (bool first = true; size > 0; first = false) {
        Allocation *allocation = containing(address);
        require(allocation && allocation->accessible && allocation->status != Status::Freeing);
        size_t count = std::min<size_t>(size, allocation->address + allocation->size - address);
        require((first && count == size) || allocation->kind == Kind::Mapped);
        address += count;
        size -= count;
    }
}

void read_bytes(CUdeviceptr address, void *bytes, size_t size) {
    char *to = static_cast<char *>(bytes);
    for_each_piece(
        address, size,
        [&](int file, size_t at, size_t done, size_t n) { return pread(file, to + done, n, at); },
        [&](void *from, size_t done, size_t n) { memcpy(to + done, from, n); });
}

void write_bytes(CUdeviceptr address, const void *bytes, size_t size) {
    const char *from = static_cast<const char *>(bytes);
    for_each_piece(
        address, size,
        [&](int file, size_t at, size_t done, size_t n) {
            return pwrite(file, from + done, n, at);
        },
        [&](void *to, size_t done, size_t n) { memcpy(to, from + done, n); });
}

} // namespace driver

using namespace driver;

CUresult standInLaunchWrite(CUdeviceptr address, const void *bytes, size_t size, CUstream on) {
    return entry([&] {
        const char *first = static_cast<const char *>(bytes);
        Stream &stream = stream_for_work(on);
        submit(stream, [address, data = std::vector(first, first + size), context = stream.owner] {
            if (device_reaches(address, data.size()))
                write_bytes(address, data.data(), data.size());
            else
                context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        });
    });
}

CUresult standInPeek(void *bytes, CUdeviceptr address, size_t size) {
    return entry([&] {
        require(device_reaches(address, size));
        read_bytes(address, bytes, size);
    });
}
