// What holds a device block, and what only seems to.
#include "scenes.h"
#include <initializer_list>
#include <link.h>

static volatile CUdeviceptr kept, kept_too;
static void *volatile kept_host;

SCENE(four_kinds) {
    kept = buffer(1000);                        // @reachable
    kept_too = buffer(2000) + 256;              // @possible
    void *held = (void *)buffer(3000);          // @indirect
    block_holding(24, held);                    // @owner
    buffer(4000);                               // @definite
    kept_host = block_holding(8, (void *)buffer(5000)); // @through-host
    use_device(1);
    buffer(6000);                               // @second-device
}

// Maps a page where a module's segments leave room for one, or returns null.
static void *map_in_gap(const dl_phdr_info *module) {
    uintptr_t next = 0;
    for (int index = 0; index < module->dlpi_phnum; index++) {
        const ElfW(Phdr) &segment = module->dlpi_phdr[index];
        if (segment.p_type != PT_LOAD)
            continue;
        uintptr_t start = module->dlpi_addr + segment.p_vaddr;
        for (; next && next + PAGE <= start; next += PAGE) {
            void *page = mmap((void *)next, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (page == (void *)next)
                return page;
            munmap(page, PAGE);
        }
        next = (start + segment.p_memsz + PAGE - 1) / PAGE * PAGE;
    }
    return nullptr;
}

// In each gap, one page holds a buffer and another is registered and lost.
SCENE(between_segments) {
    dl_iterate_phdr([](dl_phdr_info *module, size_t, void *) {
        void *holder = map_in_gap(module), *lost = map_in_gap(module);
        if (lost) {
            *(volatile CUdeviceptr *)holder = buffer(1000);
            OK(cuMemHostRegister_v2(lost, 700, 0));
        }
        return 0;
    }, nullptr);
}

SCENE(all_freed) {
    CUdeviceptr first = buffer(1000), second = buffer(2000);
    OK(cuMemFree_v2(first));
    OK(cuMemFree_v2(second));
    OK(cuMemFree_v2(0));
    OK(cuDevicePrimaryCtxRelease_v2(0));
}

SCENE(tagged_addresses) {
    kept = buffer(1000) | 0xbeefull << 48;
    kept_too = (buffer(2000) + 1500) | 0x3ff0ull << 48;
}

HELPER CUdeviceptr buffer_in_register() { return buffer(1000); }

// Nearly all of the time, libc's frames have these registers saved and in use for other things.
static void *hold_in_saved_registers(void *) {
    use_device(0);
    register CUdeviceptr a asm(KEPT_1) = buffer_in_register();
    register CUdeviceptr b asm(KEPT_2) = buffer_in_register();
    register CUdeviceptr c asm(KEPT_3) = buffer_in_register();
    register CUdeviceptr d asm(KEPT_4) = buffer_in_register();
    asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
    scrub(32 * 1024), arrive();
    for (;;) {
        opaque_size(snprintf(nullptr, 0, (const char *)opaque((void *)"%1000000000d"), 0));
        asm volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
    }
}

SCENE(registers_that_libc_has_saved) {
    start_thread_at(hold_in_saved_registers), await_arrivals(1), usleep(20000);
}

static int stay_in_callback(dl_phdr_info *, size_t, void *) { arrive(), park(); }

// The first calls to the driver are the ones that look things up.
SCENE(loaders_lock_is_held) {
    start_thread_at([](void *) -> void * { return dl_iterate_phdr(stay_in_callback, 0), nullptr; });
    await_arrivals(1);
    use_device(0);
    kept = buffer(1000);
    OK(cuMemFree_v2(buffer(3000)));
    buffer(2000);
}

static void *hold_on_stack(void *) {
    use_device(0);
    volatile CUdeviceptr local = buffer(1000);
    (void)local;
    arrive();
    park();
}

FRAME void lose_buffer() { buffer(2000); }

static void *lose_and_wait(void *) {
    use_device(0);
    lose_buffer();
    arrive();
    park();
}

SCENE(threads) {
    start_thread_at(hold_on_stack);
    start_thread_at(lose_and_wait);
    await_arrivals(2);
}

static thread_local volatile CUdeviceptr kept_by_thread;

// The second is the thread's latest, which the driver has in a thread-local variable of its own.
FRAME void keep_one_and_lose_one() {
    kept_by_thread = buffer(1000);
    buffer(2000);
}

SCENE(thread_locals) {
    keep_one_and_lose_one();
    start_thread_at([](void *) -> void * {
        use_device(0);
        run(keep_one_and_lose_one);
        arrive();
        park();
    });
    await_arrivals(1);
}

static void *churn(void *) {
    use_device(0);
    for (int round = 0; round < 5000; round++)
        OK(cuMemFree_v2(buffer(256)));
    return nullptr;
}

// Each address is reused at once by another thread, while children are forked.
SCENE(contention) {
    pthread_t threads[4];
    for (pthread_t &thread : threads)
        thread = start_thread_at(churn);
    for (int round = 0; round < 5; round++) {
        pid_t child = fork();
        if (child == 0) {
            CUdeviceptr address;
            _exit(cuMemAlloc_v2(&address, 8));
        }
        await_child(child, CUDA_ERROR_NOT_INITIALIZED);
    }
    for (pthread_t thread : threads)
        pthread_join(thread, nullptr);
}

static void fill_shared_memory() {
    void **pinned, **lost;
    CUdeviceptr managed;
    OK(cuMemAllocHost_v2((void **)&pinned, 4096));
    OK(cuMemAllocManaged(&managed, 3 * PAGE, CU_MEM_ATTACH_GLOBAL));
    pinned[7] = block(111);
    pinned[8] = (void *)buffer(1000); // @in-pinned
    ((void **)managed)[1100] = block(222);
    OK(mprotect((void *)(managed + PAGE), PAGE, PROT_NONE));
    kept_host = pinned;
    kept = managed;
    OK(cuMemHostAlloc((void **)&lost, 64, 0)); // @lost-pinned
    lost[0] = lost;
    lost[1] = (void *)buffer(2000); // @in-lost-pinned
}

SCENE(shared_memory) { fill_shared_memory(); }

SCENE(shared_memory_torn_down) {
    fill_shared_memory();
    OK(cuDevicePrimaryCtxRelease(0));
}

SCENE(registered) {
    static char array[512];
    OK(cuMemHostRegister_v2(array, sizeof array, 0));
    kept_host = block(3 * PAGE);
    OK(cuMemHostRegister_v2((char *)kept_host + 100, 4096, 0));
    OK(cuMemHostRegister_v2(block(700), 700, 0));
}

// The driver gives the first block's address out again, and the one variable can hold only one.
SCENE(reset) {
    CUdeviceptr first = kept = buffer(1000); // @before-reset
    CUdeviceptr pooled;
    OK(cuMemAllocAsync(&pooled, 2000, nullptr)); // @survivor
    OK(cuDevicePrimaryCtxReset_v2(0));           // @reset
    use_device(0);
    kept = buffer(1000); // @after-reset
    CHECK(kept == first);
}

SCENE(contexts) {
    CUcontext destroyed, detached;
    buffer(500); // @in-primary
    OK(cuCtxCreate_v2(&destroyed, 0, 0));
    buffer(1000); // @in-destroyed
    OK(cuCtxDestroy_v2(destroyed));
    OK(cuCtxCreate_v4(&detached, nullptr, 0, 1));
    OK(cuCtxAttach(&detached, 0));
    OK(cuCtxDetach(detached));
    CUdeviceptr freed = buffer(10);
    kept = buffer(2000); // @in-detached
    OK(cuMemFree_v2(freed));
    OK(cuCtxDetach(detached));
    // This is not the last release, so it frees nothing.
    use_device(0);
    OK(cuDevicePrimaryCtxRelease_v2(0));
}

// A free that comes after the driver's shutdown, or after a fault, was at least attempted.
SCENE(too_late) {
    CUdeviceptr address = buffer(1000);
    OK(standInLaunchWrite(8, "x", 1, nullptr));
    CHECK(cuMemFree_v2(address) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

// Each of the first four errors breaks its context for good. The last is an ordinary failure.
SCENE(broken_contexts) {
    for (CUresult error : {226, 721, 810, 911, 999}) {
        CUcontext context;
        OK(cuCtxCreate_v2(&context, 0, 0));
        CUdeviceptr address = buffer(error);
        OK(standInBreakContext(error));
        CHECK(cuMemFree_v2(address) == error);
    }
}

// The one pointer of each kind lies at the end of many numbers, some as large as addresses.
SCENE(numbers_torn_down) {
    const size_t count = 1 << 20;
    OK(cuMemAllocHost_v2((void **)&kept_host, count * sizeof(size_t)));
    size_t *words = (size_t *)kept_host;
    for (size_t index = 0; index < count; index++)
        words[index] = index % 2 ? index : index * 0x9e3779b97f4a7c15;
    words[count - 1] = (size_t)block(111);
    words[count - 2] = buffer(1000);
    buffer(2000);
    OK(cuDevicePrimaryCtxRelease(0));
}

int main(int, char **argv) {
    run([] { use_device(0); });
    return play(argv[1]);
}
