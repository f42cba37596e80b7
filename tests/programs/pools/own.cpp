// Pools of the program's own, which tell the shim of their blocks through leakshim.h.
#include "../cuda/scenes.h"
#include <leakshim.h>
#include <map>
#include <vector>

static const size_t SLAB = 64 << 10;

// Its records have the address of every block: in the structure, and in the nodes of a map.
struct Pool {
    char *slab = nullptr, *latest = nullptr;
    size_t used = 0;
    std::map<void *, size_t> live;
    void *owner = nullptr;

    Pool(int space, void *memory) : slab((char *)memory) {
        CHECK(leakshim_pool_create(this, space) == LEAKSHIM_OK);
        CHECK(leakshim_pool_records(this, this, sizeof *this) == LEAKSHIM_OK);
    }

    __attribute__((noipa)) void *get(size_t size) {
        latest = slab + used, used += (size + 15) / 16 * 16;
        live[latest] = size;
        return leakshim_pool_alloc(this, latest, size);
    }

    void put(void *block) {
        CHECK(leakshim_pool_free(this, block) == LEAKSHIM_OK);
        live.erase(block);
    }
};

static Pool *volatile pool, *volatile inner;
static void *volatile kept[2];

HELPER void *device_slab() {
    use_device(1);
    return (void *)buffer(SLAB);
}

HELPER void four_kinds(bool is_clean) {
    void **first = (void **)opaque(pool->get(96)); // @definite
    void *second = first[0] = pool->get(32);
    void *third = first[1] = block(1000);
    char *fourth = (char *)pool->get(208);
    kept[0] = fourth + 24;
    kept[1] = pool->get(304);
    *(void **)kept[1] = block(2000);
    if (is_clean)
        pool->put(first), pool->put(second), free(third), pool->put(fourth);
}

HELPER void *place(const char *where) {
    alignas(16) static char variable[SLAB];
    if (strcmp(where, "mapping") == 0)
        return map_anonymous(SLAB, MAP_PRIVATE);
    return strcmp(where, "variable") == 0 ? variable : block(atoi(where));
}

SCENE(host_leaks) {
    pool = new Pool(LEAKSHIM_HOST, place(getenv("SLAB")));
    // The shim then reads each of malloc's blocks to its usable end, which a pool's do not have.
    void *measured = block(8);
    CHECK(malloc_usable_size(measured) >= 8);
    free(measured);
    four_kinds(false);
}

SCENE(host_clean) {
    pool = new Pool(LEAKSHIM_HOST, place(getenv("SLAB")));
    four_kinds(true);
}

SCENE(device_leaks) {
    pool = new Pool(LEAKSHIM_DEVICE, device_slab());
    opaque(pool->get(256));
    block_holding(40, pool->get(512));
    kept[0] = pool->get(1024);
}

SCENE(device_clean) {
    pool = new Pool(LEAKSHIM_DEVICE, device_slab());
    pool->put(pool->get(256));
    kept[0] = pool->get(1024);
}

// The program reaches the pool's owner in another way too, so that is none of its records.
SCENE(owner) {
    pool = new Pool(LEAKSHIM_DEVICE, device_slab());
    kept[0] = pool->owner = block_holding(40, pool->get(512));
}

SCENE(lost_empty_slab) {
    Pool *gone = new Pool(LEAKSHIM_DEVICE, device_slab());
    gone->get(256), gone->get(512);
    CHECK(leakshim_pool_destroy(gone) == LEAKSHIM_OK);
    delete gone;
}

SCENE(reclaimed) {
    device_leaks();
    OK(cuDevicePrimaryCtxRelease_v2(1));
}

SCENE(owned) {
    char *slab = (char *)device_slab();
    pool = new Pool(LEAKSHIM_DEVICE, slab);
    leakshim_pool_alloc_owned(pool, slab, 256, kept[0] = block(8));
    kept[1] = leakshim_pool_alloc_owned(pool, slab + 256, 512, block(16));
    void *ended = block(24);
    leakshim_pool_alloc_owned(pool, slab + 1024, 1024, ended);
    free(ended);
}

// The lost block fills the first piece of physical memory, and runs on into the second.
SCENE(mapped) {
    const size_t GRANULE = 2 << 20;
    CUdeviceptr range;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 0}, {}};
    use_device(0);
    OK(cuMemAddressReserve(&range, 2 * GRANULE, 0, 0, 0));
    for (size_t offset : {size_t{0}, GRANULE}) {
        CUmemGenericAllocationHandle physical;
        OK(cuMemCreate(&physical, GRANULE, &kind, 0));
        OK(cuMemMap(range + offset, GRANULE, 0, physical, 0));
        OK(cuMemRelease(physical));
    }
    pool = new Pool(LEAKSHIM_DEVICE, (void *)range);
    opaque(pool->get(3 << 20));
}

SCENE(pinned) {
    void *slab;
    use_device(0);
    OK(cuMemAllocHost_v2(&slab, SLAB));
    pool = new Pool(LEAKSHIM_PINNED, slab);
    opaque(pool->get(256));
    kept[0] = pool->get(512);
}

SCENE(nested) {
    pool = new Pool(LEAKSHIM_HOST, block(SLAB));
    inner = new Pool(LEAKSHIM_HOST, pool->get(4096));
    opaque(inner->get(96));
}

SCENE(ignored) {
    pool = new Pool(LEAKSHIM_HOST, block(SLAB));
    inner = new Pool(LEAKSHIM_DEVICE, device_slab());
    for (Pool *each : {pool, inner}) {
        CHECK(leakshim_ignore((char *)each->get(32) + 5) == LEAKSHIM_OK);
        leakshim_ignore_begin(), each->get(48), leakshim_ignore_end();
        opaque(each->get(96));
    }
}

// Neither the figures nor the visitors count a block as well as its slab.
SCENE(counted_once) {
    static int visits;
    leakshim_usage before, after;
    char *slab = (char *)(kept[0] = block(SLAB));
    CHECK(leakshim_pool_create(slab, LEAKSHIM_HOST) == LEAKSHIM_OK);
    CHECK(leakshim_get_usage(LEAKSHIM_HOST, &before) == LEAKSHIM_OK);
    leakshim_add_visitor([](const leakshim_event *, void *) { visits++; }, nullptr);
    leakshim_pool_alloc(slab, slab + 64, 100);
    CHECK(leakshim_get_usage(LEAKSHIM_HOST, &after) == LEAKSHIM_OK);
    CHECK(visits == 0 && after.live == before.live);
    CHECK(leakshim_pool_reset(slab) == LEAKSHIM_OK);
}

SCENE(misuse) {
    static char id, other;
    CHECK(leakshim_pool_create(&id, LEAKSHIM_HANDLES) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_create(&id, 77) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_create(&id, LEAKSHIM_HOST) == LEAKSHIM_OK);
    CHECK(leakshim_pool_create(&id, LEAKSHIM_DEVICE) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_alloc(&other, &id, 1) == &id);
    CHECK(leakshim_pool_free(&other, &id) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_free(&id, &id) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_reset(&other) == LEAKSHIM_UNKNOWN);
    CHECK(leakshim_pool_records(&id, &id, SIZE_MAX) == LEAKSHIM_UNKNOWN);
    CHECK(!leakshim_pool_alloc(&id, nullptr, 5));
    leakshim_pool_alloc(&id, &other, SIZE_MAX);
    // The second replaces the first, and nothing is mapped there.
    char *unmapped = (char *)map_anonymous(2 * PAGE, MAP_PRIVATE);
    CHECK(mprotect(unmapped, 2 * PAGE, PROT_NONE) == 0);
    leakshim_pool_alloc(&id, unmapped + PAGE + 3, 50);
    leakshim_pool_alloc(&id, unmapped + PAGE + 3, 70);
}

SCENE(forked) {
    pool = new Pool(LEAKSHIM_HOST, block(SLAB));
    inner = new Pool(LEAKSHIM_DEVICE, device_slab());
    kept[0] = pool->get(96), kept[1] = inner->get(256);
    pid_t child = fork();
    if (child == 0) {
        CHECK(leakshim_pool_free(inner, kept[1]) == LEAKSHIM_UNKNOWN);
        CHECK(leakshim_pool_free(pool, kept[0]) == LEAKSHIM_OK);
        _exit(0);
    }
    await_child(child, 0);
}

// No destructor runs, which would lose what they hold.
static union Lists {
    std::vector<void *> items;
    Lists() : items() {}
    ~Lists() {}
} requests, slabs;

// A bump allocator, which takes a new slab whenever the last is full.
HELPER void serve(bool keeps_blocks, bool keeps_slabs) {
    CHECK(leakshim_pool_create(&slabs, LEAKSHIM_HOST) == LEAKSHIM_OK);
    requests.items.reserve(2000), slabs.items.reserve(2000);
    for (size_t round = 0; round < 2000; round++) {
        if (round % 6 == 0 && (keeps_slabs || slabs.items.empty()))
            slabs.items.push_back(block(SLAB)); // @slab
        char *next = (char *)slabs.items.back() + 16 + round % 6 * 10000;
        void *request = leakshim_pool_alloc(&slabs, next, 10000); // @request
        if (keeps_blocks)
            requests.items.push_back(request);
        else
            CHECK(leakshim_pool_free(&slabs, request) == LEAKSHIM_OK);
    }
}

SCENE(blocks_grow) { serve(true, true); }
SCENE(slabs_grow) { serve(false, true); }
SCENE(steady) { serve(false, false); }

int main(int, char **arguments) { return play(arguments[1]); }
