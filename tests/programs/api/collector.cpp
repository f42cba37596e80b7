// A front end with a garbage collector.
#include "../cuda/scenes.h"
#include <leakshim.h>
#include <sys/resource.h>

static const size_t MIB = 1 << 20;

static CUdeviceptr dead_buffers[1000];
static void *dead_blocks[1000];
static int dead_buffer_count, dead_block_count, calls;
static leakshim_pressure last;

HELPER void collect(const leakshim_pressure *pressure, void *) {
    calls++, last = *pressure;
    // It may allocate, and is not entered again for that.
    free(leakshim_allocate(16));
    while (dead_buffer_count)
        OK(cuMemFree_v2(dead_buffers[--dead_buffer_count]));
    while (dead_block_count)
        free(dead_blocks[--dead_block_count]);
}

HELPER size_t soft_max(int space) {
    leakshim_usage usage;
    CHECK(leakshim_get_usage(space, &usage) == LEAKSHIM_OK);
    return usage.soft_max;
}

HELPER void drop_buffer(size_t size) {
    CUdeviceptr made = buffer(size);
    dead_buffers[dead_buffer_count++] = made;
}

SCENE(exhausts_the_device) {
    use_device(0);
    if (getenv("COLLECTS"))
        leakshim_set_gc_handler(collect, NULL);
    for (int i = 0; i < 100; i++)
        drop_buffer(MIB);
    CHECK(last.reason == LEAKSHIM_ALLOCATION_FAILED && last.space == LEAKSHIM_DEVICE);
    CHECK(last.wanted == MIB && calls >= 9);

    // A hopeless request gets one collection, and then the driver's own answer.
    CUdeviceptr address;
    calls = 0;
    CHECK(cuMemAlloc_v2(&address, 100 * MIB) == CUDA_ERROR_OUT_OF_MEMORY && calls == 1);
    CHECK(cuMemAlloc_v2(&address, 0) == CUDA_ERROR_INVALID_VALUE && calls == 1);
}

SCENE(device_soft_max) {
    use_device(0);
    leakshim_set_gc_handler(collect, NULL);
    CHECK(soft_max(LEAKSHIM_DEVICE) == 300 * MIB && soft_max(LEAKSHIM_HOST) == 300 * MIB);
    CHECK(leakshim_set_soft_max(LEAKSHIM_DEVICE, 1000) == LEAKSHIM_OK);
    CHECK(leakshim_set_soft_max(LEAKSHIM_PINNED, 1000) == LEAKSHIM_UNKNOWN);
    drop_buffer(300), buffer(700);
    CHECK(calls == 0);

    // Exactly 80% is left.
    buffer(100);
    CHECK(calls == 1 && last.reason == LEAKSHIM_ABOVE_SOFT_MAX && last.space == LEAKSHIM_DEVICE);
    CHECK(last.live == 1100 && last.soft_max == 1000 && soft_max(LEAKSHIM_DEVICE) == 1000);

    drop_buffer(200), buffer(1);
    CHECK(calls == 2 && soft_max(LEAKSHIM_DEVICE) == 1400);
    buffer(599);
    CHECK(calls == 2);
    buffer(1);
    CHECK(calls == 3 && soft_max(LEAKSHIM_DEVICE) == 1960);
    CHECK(soft_max(LEAKSHIM_HOST) == 300 * MIB);
}

SCENE(never_from_malloc) {
    use_device(0);
    leakshim_set_gc_handler(collect, NULL);
    leakshim_set_soft_max(LEAKSHIM_HOST, 10 * MIB);
    auto litter = [] { dead_blocks[dead_block_count++] = opaque(malloc(11 * MIB)); };
    auto poll = [](const leakshim_event *, void *) { CHECK(leakshim_poll() == 0); };
    leakshim_add_visitor(poll, NULL);

    CHECK(leakshim_poll() == 0);
    litter(), litter();
    CHECK(calls == 0 && leakshim_poll() == 1 && calls == 1 && leakshim_poll() == 0);
    CHECK(last.space == LEAKSHIM_HOST && last.live > 22 * MIB);
    litter(), drop_buffer(1);
    CHECK(calls == 2);
    litter();
    void *kept = leakshim_allocate(1);
    CHECK(calls == 3 && soft_max(LEAKSHIM_HOST) == 10 * MIB);
    kept = leakshim_reallocate(kept, 11 * MIB);
    CHECK(calls == 4 && soft_max(LEAKSHIM_HOST) == 14 * MIB);
    free(kept);

    CHECK(!opaque(malloc(opaque_size((size_t)1 << 60))) && calls == 4);
    CHECK(leakshim_poll() == 1 && last.reason == LEAKSHIM_ALLOCATION_FAILED && !leakshim_poll());
    leakshim_set_gc_handler(NULL, NULL);
    litter(), litter();
    CHECK(leakshim_poll() == 0);
}

SCENE(exhausts_the_host) {
    leakshim_set_gc_handler(collect, NULL);
    leakshim_set_soft_max(LEAKSHIM_HOST, SIZE_MAX);
    rlimit limit = {2048 * MIB, 2048 * MIB};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int i = 0; i < 40; i++) {
        void *made = i < 20 ? leakshim_allocate(256 * MIB) : leakshim_reallocate(block(8), 256 * MIB);
        CHECK(made);
        dead_blocks[dead_block_count++] = made;
    }
    CHECK(calls >= 4 && last.reason == LEAKSHIM_ALLOCATION_FAILED && last.wanted == 256 * MIB);
    calls = 0;
    CHECK(!opaque(leakshim_allocate(4096 * MIB)) && calls == 1 && !leakshim_poll());
    CHECK(!opaque(leakshim_allocate(opaque_size(-1))) && calls == 1);
}

SCENE(waits_for_a_capture) {
    use_device(0);
    CUstream stream = new_stream();
    drop_buffer(2000);
    leakshim_set_gc_handler(collect, NULL);
    leakshim_set_soft_max(LEAKSHIM_DEVICE, 1000);
    CUdeviceptr address;
    CUgraph graph;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&address, 64, stream));
    CHECK(leakshim_poll() == 0 && calls == 0);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuMemAllocAsync(&address, 64, stream));
    CHECK(calls == 1);
}

int main(int, char **argv) { return play(argv[1]); }
