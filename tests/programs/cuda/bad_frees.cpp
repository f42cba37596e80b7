// Releases that the driver refuses. Each CHECK is of the driver's own answer.
#include "scenes.h"

#define REFUSED(call) CHECK((call) == CUDA_ERROR_INVALID_VALUE)

SCENE(twice) {
    CUdeviceptr address = buffer(1000); // @twice-allocated
    OK(cuMemFree_v2(address));          // @first-free
    for (size_t round = 0; round < opaque_size(3); round++)
        REFUSED(cuMemFree_v2(address)); // @second-free
}

SCENE(interior) {
    CUdeviceptr address = buffer(1000);
    REFUSED(cuMemFreeAsync(address + 256, nullptr));
    OK(cuMemFree_v2(address));
}

SCENE(wrong_function) {
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 64));
    REFUSED(cuMemFree_v2((CUdeviceptr)pinned));
    OK(cuMemFreeHost(pinned));
    REFUSED(cuMemFreeHost((void *)buffer(1000)));
}

SCENE(unknown) { REFUSED(cuMemFree_v2(0x1000)); }

SCENE(after_reset) {
    CUdeviceptr address = buffer(1000);
    OK(cuDevicePrimaryCtxReset(0)); // @reset
    use_device(0);
    REFUSED(cuMemFree_v2(address));
}

int main(int, char **argv) {
    run([] { use_device(0); });
    return play(argv[1]);
}
