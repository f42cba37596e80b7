// Stray writes and reads of unwritten memory. The arguments after the scene are numbers.
#include "scenes.h"
#include <sys/syscall.h>
#include <cmath>
#include <initializer_list>
#include <leakshim.h>

static char **numbers;
static volatile CUdeviceptr kept;

static void stray(CUdeviceptr address, size_t size, CUstream stream = nullptr) {
    OK(standInLaunchWrite(address, "\1\2\3\4", size, stream));
}

// SIZE OFFSET LENGTH: the write goes to each kind of buffer.
SCENE(write_at) {
    size_t size = atol(numbers[0]), length = atol(numbers[2]);
    long offset = atol(numbers[1]);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr plain = buffer(size), managed, pooled; // @allocated
    OK(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocAsync(&pooled, size, stream));
    for (CUdeviceptr address : {plain, managed, pooled}) {
        CHECK(address % 256 == 0);
        stray(address + offset, length, stream);
    }
    OK(cuMemFreeAsync(pooled, stream));
    OK(cuMemFree_v2(plain)); // @freed
    OK(cuMemFree_v2(managed));
    OK(cuStreamDestroy_v2(stream));
}

SCENE(pitched) {
    CUdeviceptr address;
    size_t pitch;
    OK(cuMemAllocPitch_v2(&address, &pitch, 100, 3, 4));
    stray(address + 3 * pitch - 4, 4);
    stray(address + 3 * pitch + 8, 4);
    OK(cuMemFree_v2(address));
}

SCENE(never_freed) {
    CUcontext context;
    OK(cuMemAllocAsync_ptsz((CUdeviceptr *)&kept, 10, nullptr));
    stray(kept + 10, 1, CU_STREAM_PER_THREAD);
    OK(cuCtxCreate_v2(&context, 0, 1));
    stray(buffer(20) + 20, 1);
    OK(cuCtxDestroy_v2(context)); // @destroyed
}

// The write is still queued at the free. The buffer, the stream and the thread are each in one of two
// contexts, given as BUFFER STREAM THREAD.
SCENE(two_contexts) {
    CUdeviceptr pooled;
    CUcontext before, after;
    use_device(atoi(numbers[0]));
    OK(cuMemAllocAsync(&pooled, 100, nullptr));
    OK(cuStreamSynchronize(nullptr));
    use_device(atoi(numbers[1]));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    stray(pooled + 96, 4, stream);
    stray(pooled + 100, 4, stream);
    use_device(atoi(numbers[2]));
    OK(cuCtxGetCurrent(&before));
    OK(cuMemFreeAsync(pooled, stream));
    OK(cuCtxGetCurrent(&after));
    CHECK(before == after);
}

SCENE(answers) {
    CUdeviceptr address = buffer(1001), base, managed;
    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, address + 1000));
    CHECK(base == address && size == 1001);
    OK(cuMemGetAddressRange_v2(nullptr, &(size = 0), address));
    CHECK(size == 1001);
    OK(cuPointerGetAttribute(&(base = 0), CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 1));
    CHECK(base == address);
    int attributes[] = {CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void *places[] = {&(size = 0), &base};
    OK(cuPointerGetAttributes(2, attributes, places, address + 7));
    CHECK(size == 1001 && base == address + 7);
    CHECK(cuMemGetAddressRange_v2(&base, &size, address + 1001) == CUDA_ERROR_NOT_FOUND);

    OK(cuMemAllocManaged(&managed, 100, CU_MEM_ATTACH_GLOBAL));
    OK(cuStreamAttachMemAsync(nullptr, managed, 100, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuMemFreeAsync(managed, nullptr) == CUDA_ERROR_NOT_SUPPORTED);
    OK(cuMemFree_v2(managed));
    CHECK(cuMemAlloc_v2(&base, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemAlloc_v2(&base, -1) == CUDA_ERROR_OUT_OF_MEMORY);

    // The buffer's context is not the current one, which must stay as it is.
    CUcontext before, after;
    use_device(1);
    OK(cuCtxGetCurrent(&before));
    OK(cuMemFree_v2(address));
    OK(cuCtxGetCurrent(&after));
    CHECK(before == after);
    CHECK(cuMemGetAddressRange_v2(&base, &size, address) == CUDA_ERROR_NOT_FOUND);
    CHECK(cuMemFree_v2(address) == CUDA_ERROR_INVALID_VALUE);
}

static bool is_nan(CUdeviceptr address, size_t size) {
    union { uint16_t half; float single; double twice; } first, last;
    OK(standInPeek(&first, address, 8));
    OK(standInPeek(&last, address + size - 8, 8));
    return (first.half & 0x7fff) > 0x7c00 && std::isnan(first.single) && std::isnan(last.twice);
}

SCENE(not_a_number) {
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr plain = buffer(1001), pooled;
    CHECK(is_nan(plain, 1001));
    OK(cuMemsetD8_v2(plain, 0, 1001));
    OK(cuMemFree_v2(plain));
    CHECK(is_nan(plain, 1001));

    OK(cuMemAllocAsync(&pooled, 64, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(is_nan(pooled, 64));
    // The poison comes after the work that was queued before the free, and nothing waits for that.
    static bool has_run;
    CUdeviceptr copy = buffer(64);
    OK(cuMemsetD8Async(pooled, 0, 64, stream));
    OK(cuMemcpyDtoDAsync_v2(copy, pooled, 64, stream));
    OK(cuLaunchHostFunc(stream, [](void *) { has_run = true; }, nullptr));
    OK(cuMemFreeAsync(pooled, stream));
    CHECK(!has_run);
    OK(cuStreamSynchronize(stream));
    CHECK(is_nan(pooled, 64) && !is_nan(copy, 64));
    OK(cuMemFree_v2(copy));
    OK(cuStreamDestroy_v2(stream));
}

// One is found when it leaves the quarantine, and the other at exit.
SCENE(write_after_free) {
    CUdeviceptr early = buffer(100);
    OK(cuMemFree_v2(early)); // @freed-early
    stray(early + 40, 4);
    for (int round = 0; round < 2000; round++)
        OK(cuMemFree_v2(buffer(8)));
    CHECK(standInLiveAllocations() < 1100);
    CUdeviceptr late = buffer(200);
    OK(cuMemFree_v2(late));
    stray(late + 199, 1);
}

// The device has 64 MiB.
SCENE(full_device) {
    for (int round = 0; round < 20; round++) {
        CUdeviceptr pooled;
        OK(cuMemFree_v2(buffer(1 << 20)));
        OK(cuMemAllocAsync(&pooled, 1 << 20, nullptr));
        OK(cuMemFreeAsync(pooled, nullptr));
    }
    OK(cuCtxSynchronize());
    OK(cuMemFree_v2(buffer(64 << 20)));
}

static size_t sixteenth_of_the_device() {
    size_t free, total;
    OK(cuMemGetInfo_v2(&free, &total));
    return total / 16;
}

static void *free_a_sixteenth(void * = nullptr) {
    use_device(0);
    OK(cuMemFree_v2(buffer(sixteenth_of_the_device())));
    return nullptr;
}

static bool is_main_thread_asleep() {
    char text[256] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return strstr(text, ") S ");
}

// The quarantine has room for one sixteenth. A second thread's free pushes the first out, which is
// neither there nor back with the driver for as long as the allocation does not wait for it.
SCENE(full_during_a_release) {
    size_t sixteenth = sixteenth_of_the_device();
    free_a_sixteenth();
    standInBeforeCall([](const char *function) {
        if (syscall(SYS_gettid) == getpid() || strcmp(function, "cuMemFree_v2") != 0)
            return;
        arrive();
        await_arrivals(2);
        while (!is_main_thread_asleep())
            usleep(500);
    });
    pthread_t thread = start_thread_at(free_a_sixteenth);
    await_arrivals(1);
    arrive();
    CUdeviceptr whole = buffer(16 * sixteenth);
    pthread_join(thread, nullptr);
    OK(cuMemFree_v2(whole));
}

// A second thread allocates and frees between the emptying of the quarantine and the second try.
SCENE(full_again_before_the_retry) {
    static int tries;
    free_a_sixteenth();
    standInBeforeCall([](const char *function) {
        if (syscall(SYS_gettid) == getpid() && strcmp(function, "cuMemAlloc_v2") == 0 && ++tries == 2)
            pthread_join(start_thread_at(free_a_sixteenth), nullptr);
    });
    OK(cuMemFree_v2(buffer(16 * sixteenth_of_the_device())));
    CHECK(tries == 2);
}

static void *allocate_and_free(void *) {
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    use_device(0);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    for (int round = 0; round < 1000; round++)
        OK(cuMemFree_v2(buffer(100)));
    arrive();
    return nullptr;
}

static CUgraph capture_once(CUstream stream, void (*meanwhile)()) {
    CUdeviceptr scratch;
    CUgraph graph;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, 100, stream));
    OK(cuMemFreeAsync(scratch, stream));
    meanwhile();
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

SCENE(capture) {
    CUstream stream = new_stream();
    kept = buffer(100);
    CUgraph graph = capture_once(stream, [] {
        int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        OK(cuThreadExchangeStreamCaptureMode(&mode));
        OK(cuMemFree_v2(kept));
        OK(cuMemFree_v2(buffer(200))); // @during-capture
        OK(cuThreadExchangeStreamCaptureMode(&mode));
    });
    OK(cuGraphDestroy(graph));
    OK(cuStreamDestroy_v2(stream));
}

// A second stream joins the capture, which outlasts another thread's try to end it.
SCENE(tangled_capture) {
    static CUstream stream = new_stream(), joined = new_stream();
    CUgraph graph = capture_once(stream, [] {
        auto end_it = [](void *) -> void * {
            CUgraph graph;
            CHECK(cuStreamEndCapture(stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
            return nullptr;
        };
        auto follow = [](CUstream later, CUstream earlier) {
            CUevent event;
            OK(cuEventCreate(&event, 0));
            OK(cuEventRecord(event, earlier));
            OK(cuStreamWaitEvent(later, event, 0));
        };
        CUdeviceptr scratch;
        follow(joined, stream);
        OK(cuMemAllocAsync(&scratch, 200, joined));
        pthread_join(start_thread_at(end_it), nullptr);
        OK(cuMemFreeAsync(scratch, joined));
        follow(stream, joined);
        OK(cuMemAllocAsync(&scratch, 300, stream));
        OK(cuMemFreeAsync(scratch, stream));
    });
    CUgraphExec executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(standInLiveAllocations() == 0);
}

SCENE(racing_captures) {
    CUstream stream = new_stream();
    pthread_t thread = start_thread_at(allocate_and_free);
    while (!__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST))
        OK(cuGraphDestroy(capture_once(stream, [] {})));
    pthread_join(thread, nullptr);
    OK(cuStreamDestroy_v2(stream));
}

SCENE(broken_context) {
    CUdeviceptr address = buffer(100);
    stray(8, 1);
    CHECK(cuMemFree_v2(address) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static CUdeviceptr freed_late[2];

// A handler that a destructor registers runs after every library's destructors.
__attribute__((destructor)) static void free_last_of_all() {
    auto release = [](int, void *) {
        CHECK(cuMemFree_v2(freed_late[0]) == CUDA_ERROR_DEINITIALIZED);
        CHECK(cuMemFreeAsync(freed_late[1], nullptr) == CUDA_ERROR_DEINITIALIZED);
    };
    if (freed_late[0])
        on_exit(release, nullptr);
}

SCENE(after_shutdown) {
    freed_late[0] = buffer(100);
    OK(cuMemAllocAsync(&freed_late[1], 200, nullptr));
    stray(freed_late[0] + 100, atol(numbers[0]));
}

// Stream-ordered buffers are filled before any fill has been read back, and the last is overrun. With
// an argument, a plain buffer comes before the first check.
SCENE(in_order_first) {
    CUdeviceptr clean, overrun;
    OK(cuMemAllocAsync((CUdeviceptr *)&kept, 100, nullptr));
    OK(cuMemAllocAsync(&clean, 200, nullptr));
    if (numbers[0])
        OK(cuMemFree_v2(buffer(8)));
    OK(cuMemFreeAsync(clean, nullptr));
    leakshim_check_all_guards();
    OK(cuMemAllocAsync(&overrun, 300, nullptr));
    stray(overrun + 300, 4);
    OK(cuMemFreeAsync(overrun, nullptr));
}

SCENE(sudden_exit) {
    kept = buffer(100);
    _exit(0);
}

int main(int, char **argv) {
    numbers = argv + 2;
    run([] { use_device(0); });
    return play(argv[1]);
}
