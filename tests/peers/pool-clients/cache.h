// What tests/programs/pools/tensors.cpp needs, from a real release of PyTorch. It is a thin header,
// since NVIDIA's headers and the stand-in driver's cannot share a file.
#pragma once

#include <c10/core/Allocator.h>

c10::DataPtr allocate_in_cache(size_t size);
void start_cache();
void empty_cache();
// Prints the cache's own figures.
void end_cache();

struct Tensor {
    c10::DataPtr data;
    explicit Tensor(size_t size) : data(allocate_in_cache(size)) {}
};
