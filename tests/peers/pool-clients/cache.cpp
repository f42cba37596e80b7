#include "cache.h"
#include <c10/cuda/CUDACachingAllocator.h>
#include <cstdio>

namespace cache = c10::cuda::CUDACachingAllocator;

c10::DataPtr allocate_in_cache(size_t size) { return cache::get()->allocate(size); }
void start_cache() { cache::init(1); }
void empty_cache() { cache::emptyCache(); }

void end_cache() {
    auto figures = cache::getDeviceStats(0);
    printf("the cache has %ld bytes in tensors, of %ld\n", figures.allocated_bytes[0].current,
           figures.reserved_bytes[0].current);
}
