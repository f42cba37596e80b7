// Checks on request, ignoring, and figures.
#include "../cuda/scenes.h"
#include <leakshim.h>
#include <stdexcept>

INLINE bool is(leakshim_amount amount, size_t bytes, size_t blocks) {
    return amount.bytes == bytes && amount.blocks == blocks;
}

HELPER leakshim_usage usage_of(int space) {
    leakshim_usage usage;
    CHECK(leakshim_get_usage(space, &usage) == LEAKSHIM_OK);
    return usage;
}

HELPER void get_busy() {
    for (int i = 0; i < 60000; i++)
        free(opaque(malloc(24)));
}

SCENE(totals) {
    use_device(0);
    void *held = block(100);
    CUdeviceptr held_buffer = buffer(1000);
    leakshim_totals totals;
    CHECK(leakshim_check(&totals) == LEAKSHIM_OK);
    CHECK(is(totals.host.reachable, 100, 1) && is(totals.device.reachable, 1000, 1));

    run([] { block_holding(30, (void *)buffer(2000)), new_stream(); });
    CHECK(leakshim_snapshot("after/loss", &totals) == LEAKSHIM_FOUND);
    CHECK(is(totals.host.definite, 30, 1) && is(totals.device.indirect, 2000, 1));
    CHECK(is(totals.handles.definite, 0, 1) && is(totals.pinned.definite, 0, 0));
    free(held);
    OK(cuMemFree_v2(held_buffer));
}

// Leaves its pointers all over its frame, and nothing scrubs them.
template <bool frees> HELPER void litter(void *) {
    void *volatile copies[200];
    void *host = block(40);
    void *device = (void *)buffer(400);
    for (int i = 0; i < 200; i++)
        copies[i] = i % 2 ? host : device;
    if (frees) {
        free(copies[1]);
        OK(cuMemFree_v2((CUdeviceptr)copies[0]));
    }
}

// As a test framework's, this frame lies over the last test's and is never written.
HELPER void expect(void (*test)(void *), size_t leaks) {
    char unwritten[1000];
    opaque(unwritten);
    leakshim_totals added;
    CHECK(leakshim_check_call(test, NULL, &added) == (leaks ? LEAKSHIM_FOUND : LEAKSHIM_OK));
    CHECK(is(added.host.definite, 40 * leaks, leaks));
    CHECK(is(added.device.definite, 400 * leaks, leaks));
}

SCENE(calls) {
    use_device(0);
    for (int round = 0; round < 6; round++) {
        expect(litter<true>, 0);
        expect(litter<false>, 1);
        if (round == 2)
            get_busy();
    }
    try {
        leakshim::check_call([] { throw std::runtime_error("passes through"); });
        CHECK(false);
    } catch (const std::runtime_error &) {
    }
}

SCENE(ignoring) {
    use_device(0);
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 64));
    *(CUdeviceptr *)pinned = buffer(100);
    CHECK(leakshim_ignore(pinned) == LEAKSHIM_OK);
    CHECK(leakshim_ignore((char *)buffer(200) + 199) == LEAKSHIM_OK);
    CHECK(leakshim_ignore(block_holding(10, (void *)buffer(300))) == LEAKSHIM_OK);
    CHECK(leakshim_ignore(new_stream()) == LEAKSHIM_OK);
    CHECK(leakshim_ignore(&pinned) == LEAKSHIM_UNKNOWN && leakshim_ignore(0) == LEAKSHIM_UNKNOWN);
    {
        leakshim::ignore_scope scope;
        buffer(400), lose(20);
    }
    buffer(7), lose(9);
}

SCENE(late_usage) {
    static void *blocks[1000];
    get_busy();
    for (void *&made : blocks)
        made = block(100);
    size_t with_blocks = usage_of(LEAKSHIM_HOST).live;
    for (void *made : blocks)
        free(made);
    size_t base = usage_of(LEAKSHIM_HOST).live;
    CHECK(with_blocks == base + 100000 && usage_of(LEAKSHIM_HOST).peak == with_blocks);
    // Only the runtimes' and the driver's own pools are left.
    CHECK(base > 0 && base < 200000);

    CHECK(leakshim_reset_peak(LEAKSHIM_HOST) == LEAKSHIM_OK);
    void *aligned;
    CHECK(posix_memalign(&aligned, 64, 1000) == 0);
    void *grown = opaque(realloc(block(10), 5000));
    free(opaque(aligned));
    CHECK(usage_of(LEAKSHIM_HOST).live == base + 5000);
    CHECK(usage_of(LEAKSHIM_HOST).peak == base + 6000);
    free(grown);
}

SCENE(usage_with_threads) {
    static int is_over;
    pthread_t threads[3];
    for (pthread_t &thread : threads)
        thread = start_thread_at([](void *) -> void * {
            static __thread void *held[100];
            get_busy();
            arrive();
            for (int i = 0; !__atomic_load_n(&is_over, __ATOMIC_SEQ_CST); i = (i + 1) % 100)
                free(held[i]), held[i] = block(64);
            for (void *made : held)
                free(made);
            return NULL;
        });
    await_arrivals(3);
    usage_of(LEAKSHIM_HOST);
    __atomic_store_n(&is_over, 1, __ATOMIC_SEQ_CST);
    for (pthread_t thread : threads)
        pthread_join(thread, NULL);
    printf("%zu\n", usage_of(LEAKSHIM_HOST).live);
}

SCENE(usage_after_threads) {
    pthread_t threads[3];
    for (pthread_t &thread : threads)
        thread = start_thread_at([](void *) { return arrive(), await_arrivals(3), opaque(NULL); });
    for (pthread_t thread : threads)
        pthread_join(thread, NULL);
    printf("%zu\n", usage_of(LEAKSHIM_HOST).live);
}

SCENE(device_usage) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 64));
    CUdeviceptr kept = buffer(1001);
    OK(cuMemFree_v2(buffer(5000)));
    CHECK(usage_of(LEAKSHIM_DEVICE).live == 1001 && usage_of(LEAKSHIM_DEVICE).peak == 6001);
    CHECK(usage_of(LEAKSHIM_PINNED).live == 64);
    CHECK(leakshim_requested_size((void *)kept) == 1001 && leakshim_requested_size(pinned) == 64);
    CHECK(leakshim_allocated_size((void *)kept) == 1001);
    CHECK(leakshim_requested_size((char *)kept + 1) == 0);
    CHECK(leakshim_check_footer((void *)kept) == LEAKSHIM_UNABLE);
    OK(cuCtxDestroy_v2(context));
    CHECK(usage_of(LEAKSHIM_DEVICE).live == 0);
    CHECK(leakshim_get_usage(9, NULL) == LEAKSHIM_UNKNOWN);
}

SCENE(guards) {
    use_device(0);
    bool has_header = strcmp(getenv("LEAKSHIM_GUARD"), "both") == 0;
    CUdeviceptr made = buffer(1001);
    void *address = (void *)made;
    CHECK(leakshim_requested_size(address) == 1001 && usage_of(LEAKSHIM_DEVICE).live == 1001);
    CHECK(leakshim_allocated_size(address) == 1001 + 256 + (has_header ? 512 : 0));
    OK(standInLaunchWrite(made + 1000, "x", 1, 0));
    CHECK(leakshim_check_footer(address) == LEAKSHIM_OK);
    CHECK(leakshim_check_all_guards() == LEAKSHIM_OK);

    OK(standInLaunchWrite(made + 1001, "x", 1, 0));
    CHECK(leakshim_check_footer(address) == LEAKSHIM_FOUND); // @footer
    CHECK(leakshim_check_header(address) == (has_header ? LEAKSHIM_OK : LEAKSHIM_UNABLE));
    CHECK(leakshim_check_all_guards() == LEAKSHIM_FOUND);
    if (has_header) {
        auto take = [](const leakshim_error *error, void *block) -> int {
            CHECK(error->kind == LEAKSHIM_DEVICE_UNDERRUN && error->address == (char *)block - 1);
            CHECK(leakshim_check_header(block) == LEAKSHIM_UNABLE);
            return ++arrivals;
        };
        leakshim_set_error_handler(take, address);
        OK(standInLaunchWrite(made - 1, "x", 1, 0));
        CHECK(leakshim_check_header(address) == LEAKSHIM_FOUND);
    }
    OK(cuMemFree_v2(made));
    CHECK(arrivals == has_header && leakshim_check_footer(address) == LEAKSHIM_UNKNOWN);
}

// As a program would that was built with another release's header.
SCENE(other_releases) {
    auto check = (int (*)(void *, size_t))plugin_symbol(RTLD_DEFAULT, "leakshim_v1_check");
    size_t words[40];
    run([] { lose(33); });
    memset(words, 0xff, sizeof words);
    CHECK(check(words, 8) == LEAKSHIM_FOUND && words[0] == 33 && words[1] == ~0UL);
    CHECK(check(words, sizeof words) == LEAKSHIM_FOUND && words[1] == 1 && words[39] == 0);
    CHECK(leakshim_v1_find("leakshim_v1_of_the_future") == NULL);
}

SCENE(unchecked) {
    CHECK(dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW));
    CHECK(leakshim_check(NULL) == LEAKSHIM_UNABLE);
    CHECK(leakshim::check_call([] {}) == LEAKSHIM_UNABLE);
}

int main(int, char **argv) { return play(argv[1]); }
