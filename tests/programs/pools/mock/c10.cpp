// The mock of libc10.so: a profiler that adds up all of its arguments but the address.
#include "c10.h"
#include <cstdio>

static size_t calls, sum;

void c10::reportOutOfMemoryToProfiler(int64_t size, size_t allocated, size_t reserved, Device at) {
    calls++, sum += size + 3 * allocated + 5 * reserved + 7 * at.type + 11 * at.index;
}

void c10::reportMemoryUsageToProfiler(void *, int64_t change, size_t allocated, size_t reserved,
                                      Device at) {
    calls++, sum += change + 3 * allocated + 5 * reserved + 7 * at.type + 11 * at.index;
}

void c10::print_profile() { printf("the profiler had %zu calls, with a sum of %zu\n", calls, sum); }
