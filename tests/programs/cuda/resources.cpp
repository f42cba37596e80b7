// One of everything that the driver hands out, either lost or released.
#include "scenes.h"

static const size_t GRANULE = 2 << 20;
static bool releases;
static volatile CUdeviceptr kept;

#define RELEASE(call) (releases ? OK(call) : (void)0)

static void memory() {
    CUdeviceptr address;
    size_t pitch;
    void *host;
    CUstream stream = new_stream();
    OK(cuMemAlloc_v2(&address, 100));
    RELEASE(cuMemFreeAsync(address, stream));
    OK(cuMemAllocPitch_v2(&address, &pitch, 100, 3, 4));
    RELEASE(cuMemFree_v2(address));
    OK(cuMemAllocManaged(&address, 300, CU_MEM_ATTACH_GLOBAL));
    RELEASE(cuMemFree_v2(address));
    OK(cuMemAllocAsync_ptsz(&address, 400, nullptr));
    RELEASE(cuMemFreeAsync_ptsz(address, nullptr));

    CUmemoryPool pool;
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 1}, {}};
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemAllocFromPoolAsync(&address, 500, pool, stream)); // @from-pool
    RELEASE(cuMemFree_v2(address));
    RELEASE(cuMemPoolDestroy(pool));
    RELEASE(cuStreamDestroy_v2(stream));

    OK(cuMemAllocHost_v2(&host, 600));
    RELEASE(cuMemFreeHost(host));
    host = map_anonymous(PAGE, MAP_PRIVATE);
    OK(cuMemHostRegister_v2(host, 700, 0));
    RELEASE(cuMemHostUnregister(host));

    CUarray array;
    CUDA_ARRAY_DESCRIPTOR flat = {10, 10, CU_AD_FORMAT_FLOAT, 2};
    OK(cuArrayCreate_v2(&array, &flat));
    RELEASE(cuArrayDestroy(array));
    CUmipmappedArray levels;
    CUDA_ARRAY3D_DESCRIPTOR cube = {4, 4, 4, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0};
    OK(cuMipmappedArrayCreate(&levels, &cube, 3));
    RELEASE(cuMipmappedArrayDestroy(levels));
}

// The usual way: the handle is released at once, and only the mapping keeps the memory.
static CUdeviceptr map_granule() {
    CUdeviceptr range;
    CUmemGenericAllocationHandle physical, again;
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 0}, {}};
    OK(cuMemAddressReserve(&range, 2 * GRANULE, 0, 0, 0));
    OK(cuMemCreate(&physical, GRANULE, &properties, 0));
    OK(cuMemMap(range + GRANULE, GRANULE, 0, physical, 0));
    OK(cuMemRetainAllocationHandle(&again, (void *)(range + GRANULE)));
    OK(cuMemRelease(again));
    OK(cuMemRelease(physical));
    return range;
}

static void handles() {
    CUmodule module;
    OK(cuModuleLoadDataEx(&module, "code", 0, nullptr, nullptr));
    RELEASE(cuModuleUnload(module));
    CUlibrary library;
    OK(cuLibraryLoadData(&library, "code", nullptr, nullptr, 0, nullptr, nullptr, 0));
    RELEASE(cuLibraryUnload(library));
    CUevent event;
    OK(cuEventCreate(&event, 0)); // @event
    RELEASE(cuEventDestroy_v2(event));
    CUgraph graph;
    CUgraphExec executable;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    RELEASE(cuGraphExecDestroy(executable));
    RELEASE(cuGraphDestroy(graph));
    CUtexObject texture;
    OK(cuTexObjectCreate(&texture, nullptr, nullptr, nullptr));
    RELEASE(cuTexObjectDestroy(texture));
    CUsurfObject surface;
    OK(cuSurfObjectCreate(&surface, nullptr));
    RELEASE(cuSurfObjectDestroy(surface));
    CUlinkState link;
    OK(cuLinkCreate_v2(0, nullptr, nullptr, &link));
    RELEASE(cuLinkDestroy(link));
    CUuserObject object;
    OK(cuUserObjectCreate(&object, nullptr, free, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    RELEASE(cuUserObjectRelease(object, 1));
    CUmemGenericAllocationHandle multicast;
    CUmulticastObjectProp team = {2, GRANULE, 0, 0};
    OK(cuMulticastCreate(&multicast, &team));
    RELEASE(cuMemRelease(multicast));
    CUexternalSemaphore semaphore;
    OK(cuImportExternalSemaphore(&semaphore, nullptr));
    RELEASE(cuDestroyExternalSemaphore(semaphore));
    CUgraphicsResource vertices;
    OK(cuGraphicsGLRegisterBuffer(&vertices, 1, 0));
    RELEASE(cuGraphicsUnregisterResource(vertices));
    CUcontext context;
    OK(cuCtxCreate_v3(&context, nullptr, 0, 0, 1));
    RELEASE(cuCtxDestroy_v2(context));
    RELEASE(cuDevicePrimaryCtxRelease_v2(0));
}

SCENE(lost) {
    memory();
    CUdeviceptr range = map_granule();
    RELEASE(cuMemUnmap(range + GRANULE, GRANULE));
    RELEASE(cuMemAddressFree(range, 2 * GRANULE));
    handles();
}

SCENE(released) {
    releases = true;
    lost();
}

SCENE(kept_reservation) { kept = map_granule(); }

static CUgraphExec finish_capture(CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

SCENE(graph_memory) {
    CUstream stream = new_stream();
    CUdeviceptr scratch, result, unlaunched;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, 1000, stream));
    OK(cuMemAllocAsync(&result, 2000, stream)); // @graph-result
    OK(cuMemFreeAsync(scratch, stream));
    CUgraphExec executable = finish_capture(stream);
    OK(cuGraphLaunch(executable, stream));
    OK(cuMemFree_v2(result));
    OK(cuGraphLaunch(executable, stream));

    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&unlaunched, 4000, stream));
    finish_capture(stream);

    CUgraph graph;
    CUgraphNode node;
    CUgraphNodeParams parameters = {};
    parameters.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    parameters.alloc.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    parameters.alloc.bytesize = 8000;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddNode(&node, graph, nullptr, 0, &parameters)); // @graph-node
    parameters.alloc.bytesize = 16000;
    OK(cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &parameters.alloc));
    OK(cuGraphAddMemFreeNode(&node, graph, nullptr, 0, parameters.alloc.dptr));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
}

// A second process, since a handle cannot be opened by the one that made it.
SCENE(ipc) {
    CUipcMemHandle handles[2];
    CUdeviceptr buffers[] = {buffer(1000), buffer(2000)};
    OK(cuMemcpyHtoD_v2(buffers[0], "shared", 7));
    OK(cuIpcGetMemHandle(&handles[0], buffers[0]));
    OK(cuIpcGetMemHandle(&handles[1], buffers[1]));
    FILE *importer = popen("LEAKSHIM_OUT=importer.%p.json ./resources ipc_importer", "w");
    CHECK(fwrite(handles, sizeof handles, 1, importer) == 1 && pclose(importer) == 0);
    OK(cuMemFree_v2(buffers[0]));
    OK(cuMemFree_v2(buffers[1]));
}

SCENE(ipc_importer) {
    CUipcMemHandle handles[2];
    CHECK(fread(handles, sizeof handles, 1, stdin) == 1);
    for (int index = 0; index < 2; index++) {
        CUdeviceptr address, base;
        size_t size;
        char text[7];
        OK(cuIpcOpenMemHandle_v2(&address, handles[index], 1));
        OK(cuIpcOpenMemHandle_v2(&address, handles[index], 1));
        OK(cuMemGetAddressRange_v2(&base, &size, address + 1));
        CHECK(base == address && size == 1000u * (index + 1));
        OK(cuMemcpyDtoH_v2(text, address, sizeof text));
        OK(cuIpcCloseMemHandle(address));
        if (index == 0) {
            CHECK(strcmp(text, "shared") == 0);
            OK(cuIpcCloseMemHandle(address));
        }
    }
}

int main(int, char **argv) {
    run([] { use_device(0); });
    return play(argv[1]);
}
