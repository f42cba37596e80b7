// Checks the stand-in driver itself, so that a test which relies on one of its habits means
// something. The argument names a scene.
#include "case.h"
#include <stand_in_cuda.h>

#define OK(call) CHECK((call) == CUDA_SUCCESS)
#define FAILS(call, error) CHECK((call) == CUDA_ERROR_##error)

static const size_t MIB = 1 << 20;
static CUcontext context;

static CUdeviceptr allocate(size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, size));
    return address;
}

static CUstream make_stream(unsigned flags = 0) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static int peek(CUdeviceptr address) {
    unsigned char byte;
    OK(standInPeek(&byte, address, 1));
    return byte;
}

static size_t used_bytes() {
    size_t free, total;
    OK(cuMemGetInfo_v2(&free, &total));
    return total - free;
}

static bool host_can_read(CUdeviceptr address) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    return write(ends[1], (void *)address, 1) == 1;
}

static void addresses() {
    CUdeviceptr first = allocate(1), second = allocate(300), third = allocate(1), managed, base;
    CHECK(first % 256 == 0 && second == first + 256 && third == second + 512);
    OK(cuMemAllocManaged(&managed, 10, CU_MEM_ATTACH_GLOBAL));
    CHECK(!host_can_read(first) && host_can_read(managed));
    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, second + 299));
    CHECK(base == second && size == 300);
    OK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, managed + 1));
    CHECK(size == 10);
    OK(cuMemFree_v2(first));
    OK(cuMemFree_v2(second));
    CHECK(allocate(768) == first);
}

static void bad_frees() {
    CUdeviceptr address = allocate(512);
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 64));
    FAILS(cuMemFree_v2(address + 256), INVALID_VALUE);
    FAILS(cuMemFreeHost((void *)address), INVALID_VALUE);
    FAILS(cuMemFree_v2((CUdeviceptr)pinned), INVALID_VALUE);
    FAILS(cuMemHostUnregister(pinned), HOST_MEMORY_NOT_REGISTERED);
    OK(cuMemFree_v2(0));
    OK(cuMemFree_v2(address));
    FAILS(cuMemFree_v2(address), INVALID_VALUE);
    FAILS(cuStreamDestroy_v2((CUstream)context), INVALID_HANDLE);
}

// The test sets a capacity of 64 MiB.
static void capacity() {
    CUdeviceptr address, all = allocate(64 * MIB);
    FAILS(cuMemAlloc_v2(&address, 1), OUT_OF_MEMORY);
    FAILS(cuMemAlloc_v2(&address, SIZE_MAX), OUT_OF_MEMORY);
    CUcontext other;
    OK(cuCtxCreate_v2(&other, 0, 1));
    allocate(MIB);
    OK(cuCtxDestroy_v2(other));
    OK(cuMemFree_v2(all));
    CUarray array;
    CUDA_ARRAY_DESCRIPTOR shape = {64, 16, CU_AD_FORMAT_FLOAT, 2};
    OK(cuArrayCreate_v2(&array, &shape));
    CHECK(used_bytes() == 64 * 16 * 8);
    OK(cuArrayDestroy(array));
    CHECK(used_bytes() == 0);
}

static void contexts() {
    CUdeviceptr pooled, plain = allocate(100);
    CUstream stream = make_stream();
    OK(cuMemAllocAsync(&pooled, 100, stream));
    OK(cuDevicePrimaryCtxReset(0));
    CHECK(standInLiveAllocations() == 1);
    FAILS(cuMemFree_v2(plain), INVALID_VALUE);
    FAILS(cuStreamDestroy_v2(stream), INVALID_HANDLE);
    FAILS(cuMemAlloc_v2(&plain, 1), CONTEXT_IS_DESTROYED);

    OK(cuDevicePrimaryCtxRetain(&context, 0));
    allocate(100);
    OK(cuDevicePrimaryCtxRelease(0));
    CHECK(standInLiveAllocations() == 2);
    OK(cuDevicePrimaryCtxRelease_v2(0));
    CHECK(standInLiveAllocations() == 1);
    FAILS(cuDevicePrimaryCtxRelease_v2(0), INVALID_CONTEXT);
    pthread_join(start_thread_at([](void *) -> void * {
                     CUdeviceptr address;
                     FAILS(cuMemAlloc_v2(&address, 1), INVALID_CONTEXT);
                     return nullptr;
                 }),
                 nullptr);
}

static void stream_order() {
    CUstream blocking = make_stream(), apart = make_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr a = allocate(4), b = allocate(4), first, second;
    OK(cuMemsetD8Async(a, 1, 4, blocking));
    OK(cuMemsetD8Async(b, 2, 4, apart));
    CHECK(peek(a) == 0);
    char bytes[4];
    OK(cuMemcpyDtoH_v2_ptds(bytes, a, 4));
    CHECK(bytes[0] == 0);
    OK(cuMemcpyDtoH_v2(bytes, a, 4));
    CHECK(bytes[0] == 1 && peek(b) == 0);
    FAILS(cuMemcpyDtoH_v2(bytes, a + 1, 4), INVALID_VALUE);

    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, apart));
    OK(cuStreamWaitEvent(blocking, event, 0));
    OK(cuMemcpyDtoDAsync_v2(a, b, 4, blocking));
    FAILS(cuStreamQuery(blocking), NOT_READY);
    OK(cuStreamSynchronize(blocking));
    CHECK(peek(a) == 2);

    OK(cuMemAllocAsync(&first, 100, apart));
    OK(cuMemFreeAsync(first, apart));
    FAILS(cuMemFreeAsync(first, apart), INVALID_VALUE);
    OK(cuMemAllocAsync(&second, 100, blocking));
    CHECK(second != first);
    OK(cuMemAllocAsync(&second, 100, apart));
    OK(cuCtxSynchronize());
    CHECK(second == first && standInLiveAllocations() == 4);
}

static void capture() {
    CUstream stream = make_stream();
    CUdeviceptr plain = allocate(4), temporary;
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&temporary, 4, stream));
    OK(cuMemsetD8Async(temporary, 7, 4, stream));
    OK(cuMemcpyDtoDAsync_v2(plain, temporary, 4, stream));
    OK(cuMemFreeAsync(temporary, stream));
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemFree_v2(allocate(4)));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuCtxSynchronize());
    CHECK(peek(plain) == 0);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(peek(plain) == 7 && used_bytes() == 256);

    auto ruins = [&](CUresult expected, auto call) {
        OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(call() == expected);
        FAILS(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
    };
    ruins(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamSynchronize(stream); });
    ruins(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuCtxSynchronize(); });
    ruins(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuMemAlloc_v2(&temporary, 1); });
    ruins(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [&] { return cuMemsetD8_v2(plain, 0, 1); });
}

static void stray_writes() {
    CUdeviceptr address = allocate(5);
    OK(standInLaunchWrite(address - 1, "abcdefg", 7, nullptr));
    OK(cuCtxSynchronize());
    CHECK(peek(address - 1) == 'a' && peek(address + 5) == 'g');
    OK(standInLaunchWrite(8, "x", 1, nullptr));
    FAILS(cuCtxSynchronize(), ILLEGAL_ADDRESS);
    FAILS(cuMemFree_v2(address), ILLEGAL_ADDRESS);
}

static void virtual_memory() {
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {1, 0}, {}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr range;
    OK(cuMemCreate(&physical, 2 * MIB, &properties, 0));
    OK(cuMemAddressReserve(&range, 4 * MIB, 0, 0, 0));
    OK(cuMemMap(range, 2 * MIB, 0, physical, 0));
    OK(cuMemMap(range + 2 * MIB, 2 * MIB, 0, physical, 0));
    OK(cuMemRelease(physical));
    OK(cuMemSetAccess(range, 4 * MIB, &access, 1));
    OK(cuMemcpyHtoD_v2(range + 2 * MIB - 1, "ab", 2));
    CHECK(peek(range) == 'b' && used_bytes() == 2 * MIB);
    FAILS(cuMemAddressFree(range, 4 * MIB), INVALID_VALUE);
    OK(cuMemUnmap(range, 4 * MIB));
    OK(cuMemAddressFree(range, 4 * MIB));
    CHECK(used_bytes() == 0);
}

static void ipc_exporter() {
    CUdeviceptr address = allocate(64);
    CUipcMemHandle ipc;
    OK(cuIpcGetMemHandle(&ipc, address));
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], &ipc, sizeof ipc) == sizeof ipc);
    pid_t child = fork();
    if (child == 0) {
        FAILS(cuMemAlloc_v2(&address, 1), NOT_INITIALIZED);
        dup2(ends[0], 0);
        execl("/proc/self/exe", "importer", "ipc_importer", nullptr);
    }
    await_child(child, 0);
    CHECK(peek(address + 3) == 'x');
}

static void ipc_importer() {
    CUipcMemHandle ipc;
    CUdeviceptr first, second;
    CHECK(read(0, &ipc, sizeof ipc) == sizeof ipc);
    OK(cuIpcOpenMemHandle_v2(&first, ipc, 1));
    OK(cuIpcOpenMemHandle(&second, ipc, 1));
    CHECK(first == second);
    OK(cuIpcCloseMemHandle(first));
    OK(cuMemcpyHtoD_v2(first + 3, "x", 1));
    OK(cuIpcCloseMemHandle(first));
    FAILS(cuIpcCloseMemHandle(first), INVALID_VALUE);
}

static void lookup() {
    int status;
    auto found = [&](const char *name, int version, int flags) {
        void *function;
        OK(cuGetProcAddress_v2(name, &function, version, flags, &status));
        return function;
    };
    CHECK(found("cuMemAlloc", 12000, 2) == (void *)cuMemAlloc_v2);
    CHECK(found("cuMemAlloc", 2000, 0) == (void *)cuMemAlloc);
    CHECK(found("cuMemFreeAsync", 11020, 1) == (void *)cuMemFreeAsync);
    CHECK(found("cuMemFreeAsync", 11020, 2) == (void *)cuMemFreeAsync_ptsz);
    CHECK(found("cuGetProcAddress", 11030, 0) == (void *)cuGetProcAddress);
    CHECK(found("cuGetProcAddress", 12000, 0) == (void *)cuGetProcAddress_v2);
    CHECK(!found("cuMemFreeAsync", 11000, 0));
    CHECK(status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    CHECK(!found("cuMemAlloc_v2", 12000, 0) && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

static bool checks_shutdown;

static void shutdown() { checks_shutdown = true; }

// A handler that is registered while destructors run comes after them all.
__attribute__((destructor)) static void await_shutdown() {
    if (checks_shutdown)
        on_exit([](int, void *) { printf("%d\n", cuMemFree_v2(0)); }, nullptr);
}

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
    const struct {
        const char *name;
        void (*play)();
    } scenes[] = {SCENE(addresses),      SCENE(bad_frees),    SCENE(capacity),
                  SCENE(contexts),       SCENE(stream_order), SCENE(capture),
                  SCENE(stray_writes),   SCENE(lookup),       SCENE(shutdown),
                  SCENE(virtual_memory), SCENE(ipc_exporter), SCENE(ipc_importer)};
    CHECK(argc == 2);
    FAILS(cuDevicePrimaryCtxRetain(&context, 0), NOT_INITIALIZED);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    for (auto &scene : scenes)
        if (strcmp(scene.name, argv[1]) == 0)
            return scene.play(), 0;
    return 2;
}
