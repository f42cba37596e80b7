// Plays a scene on small_driver.c, which it opens by the name in its second argument, never
// initialises, and closes at the end. That driver's memory is the host's, so a store is a kernel.
#define LOADS_THE_DRIVER
#include "scenes.h"
#include <dlfcn.h>
#include <leakshim.h>
#include <math.h>

static void *driver;
static CUdeviceptr volatile kept;

#define CALL(name, ...) reinterpret_cast<decltype(&name)>(dlsym(driver, #name))(__VA_ARGS__)

INLINE CUdeviceptr buffer(size_t size) {
    CUdeviceptr address;
    OK(CALL(cuMemAlloc_v2, &address, size));
    return address;
}

INLINE void *pinned(size_t size) {
    void *address;
    OK(CALL(cuMemAllocHost_v2, &address, size));
    return address;
}

// The loader writes to this, but the two ints are no address.
static const struct {
    void *relocated;
    int low, high;
} constant = {&driver, 0, 2};

SCENE(verdicts) {
    CHECK(*static_cast<const volatile int *>(&constant.high) == 2);
    buffer(1001);
    *static_cast<volatile CUdeviceptr *>(malloc(8)) = buffer(1002);
    kept = buffer(1003);
    *static_cast<void *volatile *>(pinned(64)) = malloc(1004);
}

SCENE(two_contexts) {
    CUcontext first, second;
    OK(CALL(cuCtxCreate_v2, &first, 0, 0));
    OK(CALL(cuCtxCreate_v2, &second, 0, 1));
    buffer(1002);
    OK(CALL(cuCtxSetCurrent, first));
    buffer(1001);
    OK(CALL(cuCtxDestroy_v2, first));
}

SCENE(reset) {
    buffer(1001);
    OK(CALL(cuDevicePrimaryCtxReset_v2, 0));
    buffer(1002);
}

SCENE(bad_frees) {
    CUdeviceptr freed = buffer(1001), whole = buffer(1002);
    void *host = pinned(1003);
    OK(CALL(cuMemFree_v2, freed));
    CALL(cuMemFree_v2, freed);
    CALL(cuMemFree_v2, whole + 16);
    CALL(cuMemFree_v2, reinterpret_cast<CUdeviceptr>(host));
}

SCENE(obsolete) {
    unsigned address;
    CHECK(reinterpret_cast<int (*)(unsigned *, unsigned)>(dlsym(driver, "cuMemAlloc"))(&address, 8) == 0);
}

SCENE(sizes) {
    CUdeviceptr address = buffer(211), start;
    size_t size;
    CHECK(leakshim_requested_size(reinterpret_cast<void *>(address)) == 211);
    OK(CALL(cuMemGetAddressRange_v2, &start, &size, address + 9));
    CHECK(start == address && size == 211);
}

// Writes the last byte of three buffers. If faulty, the one after it, and to a freed buffer.
HELPER void write_ends(bool is_faulty) {
    auto write_end = [=](CUdeviceptr address, size_t size) {
        CHECK(isnan(*reinterpret_cast<volatile float *>(address)));
        reinterpret_cast<volatile char *>(address)[is_faulty ? size : size - 1] = 1;
    };
    CUdeviceptr plain = buffer(11), ordered;
    write_end(plain, 11);
    OK(CALL(cuMemFree_v2, plain));
    OK(CALL(cuMemAllocAsync, &ordered, 12, nullptr));
    write_end(ordered, 12);
    OK(CALL(cuMemFreeAsync, ordered, nullptr));
    write_end(kept = buffer(13), 13);
    plain = buffer(14);
    *reinterpret_cast<volatile float *>(plain) = 0;
    OK(CALL(cuMemFree_v2, plain));
    CHECK(isnan(*reinterpret_cast<volatile float *>(plain)));
    if (is_faulty)
        *reinterpret_cast<volatile char *>(plain) = 1;
}

SCENE(in_order_first) {
    CUdeviceptr ordered;
    OK(CALL(cuMemAllocAsync, &ordered, 12, nullptr));
    OK(CALL(cuMemFreeAsync, ordered, nullptr));
}

SCENE(exact_fits) { write_ends(false); }
SCENE(overruns) { write_ends(true); }

int main(int, char **arguments) {
    CHECK((driver = dlopen(arguments[2], RTLD_NOW)));
    int status = play(arguments[1]);
    CHECK(dlclose(driver) == 0);
    return status;
}
