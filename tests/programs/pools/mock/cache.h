// What tensors.cpp needs, from the mocks.
#pragma once

#include "c10.h"

struct Tensor {
    void *data;
    explicit Tensor(size_t size) : data(c10::allocate(size)) {}
    ~Tensor() { c10::release(data); }
};

using c10::empty_cache;

inline void start_cache() {}
inline void end_cache() { c10::print_profile(); }
