// What the mocks of libc10.so and libc10_cuda.so export. The two reports have PyTorch's signatures.
#pragma once

#include <cstddef>
#include <cstdint>

namespace c10 {

struct Device {
    int8_t type, index;
};

void reportMemoryUsageToProfiler(void *address, int64_t change, size_t, size_t, Device);
void reportOutOfMemoryToProfiler(int64_t size, size_t, size_t, Device);
// Prints what those have been told.
void print_profile();

void *allocate(size_t size);
void release(void *address);
void empty_cache();

} // namespace c10
