// Pools and physical memory that the host can read. Each block has the only pointers to a host
// block and to a device buffer. With an argument, everything is released.
#include "scenes.h"

static const size_t GRANULE = 2 << 20;
static bool releases;
static volatile CUdeviceptr kept[4];

static void fill(CUdeviceptr address, size_t size) {
    void **words = (void **)address;
    words[1] = block(size);
    words[2] = (void *)buffer(size);
    if (releases) {
        free(words[1]);
        OK(cuMemFree_v2((CUdeviceptr)words[2]));
    }
}

static CUdeviceptr from_pool(CUmemoryPool pool, size_t size) {
    CUdeviceptr address;
    OK(cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    OK(cuStreamSynchronize(nullptr));
    fill(address, size + 1);
    if (releases)
        OK(cuMemFreeAsync(address, nullptr));
    return address;
}

FRAME void pools() {
    CUmemoryPool pool;
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, {}};
    OK(cuMemPoolCreate(&pool, &properties));
    kept[0] = from_pool(pool, 1000);
    from_pool(pool, 2000);
    OK(cuMemPoolDestroy(pool));

    properties = {CU_MEM_ALLOCATION_TYPE_MANAGED, 0, {CU_MEM_LOCATION_TYPE_HOST, 0}, {}};
    OK(cuMemPoolCreate(&pool, &properties));
    kept[1] = from_pool(pool, 3000);
    OK(cuMemPoolDestroy(pool));

    OK(cuMemGetDefaultMemPool(&pool, &properties.location, CU_MEM_ALLOCATION_TYPE_PINNED));
    kept[2] = from_pool(pool, 4000);
}

// The host is given access to only the first of the two mappings.
FRAME void physical() {
    CUdeviceptr range;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}, {}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemAddressReserve(&range, 2 * GRANULE, 0, 0, 0));
    OK(cuMemCreate(&memory, GRANULE, &properties, 0));
    OK(cuMemMap(range, GRANULE, 0, memory, 0));
    OK(cuMemMap(range + GRANULE, GRANULE, 0, memory, 0));
    OK(cuMemRelease(memory));
    OK(cuMemSetAccess(range, GRANULE, &access, 1));
    fill(kept[3] = range, 5001);
    if (releases) {
        OK(cuMemUnmap(range, 2 * GRANULE));
        OK(cuMemAddressFree(range, 2 * GRANULE));
    }
}

int main(int argc, char **) {
    releases = argc > 1;
    run([] { use_device(0); });
    run(physical);
    run(pools);
}
