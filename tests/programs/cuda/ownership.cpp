// Handles and memory whose end is not one call of the program's. A second argument makes a scene
// release all that it has.
#include "scenes.h"
#include <initializer_list>

static const size_t GRANULE = 2 << 20;
static bool releases;
static volatile CUdeviceptr kept;

#define RELEASE(call) (releases ? OK(call) : (void)0)

static CUgraph allocating_graph(size_t size, CUdeviceptr *address) {
    CUgraph graph;
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {};
    parameters.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    parameters.bytesize = size;
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &parameters));
    *address = parameters.dptr;
    return graph;
}

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

static void launch_once(CUgraphExec executable) {
    OK(cuGraphLaunch(executable, nullptr));
    OK(cuGraphExecDestroy(executable));
}

// A cloned child is still the program's to destroy, and a moved one is not.
SCENE(child_graphs) {
    CUgraph parent, cloned;
    CUgraphNode node;
    CUdeviceptr address;
    CUgraphNodeParams child = {};
    OK(cuGraphCreate(&parent, 0));
    OK(cuGraphCreate(&cloned, 0)); // @cloned
    child.type = CU_GRAPH_NODE_TYPE_GRAPH;
    child.graph = {cloned, 0};
    OK(cuGraphAddNode_v2(&node, parent, nullptr, nullptr, 0, &child));
    child.graph = {allocating_graph(1000, &address), CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE};
    OK(cuGraphAddNode_v2(&node, parent, nullptr, nullptr, 0, &child));
    launch_once(instantiate(parent));
    RELEASE(cuMemFree_v2(address));
    RELEASE(cuGraphDestroy(cloned));
}

SCENE(update) {
    CUdeviceptr address;
    CUgraphExec executable = instantiate(allocating_graph(1000, &address));
    CUgraph other = allocating_graph(2000, &address);
    OK(cuGraphExecUpdate_v2(executable, other, nullptr));
    OK(cuGraphDestroy(other));
    launch_once(executable);
    RELEASE(cuMemFree_v2(address));
}

// Under guards, a fill that the shim waited for would ruin the capture.
SCENE(recapture) {
    CUstream stream = new_stream();
    CUdeviceptr address;
    CUgraph graph = allocating_graph(1000, &address), same;
    for (CUgraph *answer : {&same, (CUgraph *)nullptr}) {
        OK(cuStreamBeginRecaptureToGraph(stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph, nullptr, nullptr));
        OK(cuMemAllocAsync(&address, 1000, stream)); // @recaptured
        OK(cuStreamEndCapture(stream, answer));
    }
    launch_once(instantiate(graph));
    RELEASE(cuMemFree_v2(address));
    OK(cuStreamDestroy_v2(stream));
}

SCENE(user_objects) {
    CUgraph graph;
    CUuserObject moved, shared;
    OK(cuGraphCreate(&graph, 0));
    OK(cuUserObjectCreate(&moved, block(10), free, 2, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuUserObjectRetain(moved, 3));
    OK(cuUserObjectRelease(moved, 2));
    OK(cuGraphRetainUserObject(graph, moved, 3, CU_GRAPH_USER_OBJECT_MOVE));
    OK(cuUserObjectCreate(&shared, block(20), free, 2, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)); // @shared
    OK(cuGraphRetainUserObject(graph, shared, 1, 0));
    CHECK(cuUserObjectRelease(shared, 9) == CUDA_ERROR_INVALID_VALUE);
    OK(cuUserObjectRelease(shared, 1));
    RELEASE(cuUserObjectRelease(shared, 1));
    OK(cuGraphDestroy(graph));
}

// Both contexts have a texture with the number 1.
SCENE(textures) {
    CUtexObject first, second;
    OK(cuTexObjectCreate(&first, nullptr, nullptr, nullptr));
    use_device(1);
    OK(cuTexObjectCreate(&second, nullptr, nullptr, nullptr)); // @second-texture
    CHECK(first == second);
    RELEASE(cuTexObjectDestroy(second));
    use_device(0);
    OK(cuTexObjectDestroy(first));
    OK(cuDevicePrimaryCtxRelease_v2(1));
}

SCENE(multicast) {
    CUdeviceptr range;
    CUmemGenericAllocationHandle object;
    CUmulticastObjectProp team = {2, GRANULE, 0, 0};
    OK(cuMulticastCreate(&object, &team));
    OK(cuMemAddressReserve(&range, GRANULE, 0, 0, 0));
    OK(cuMemMap(range, GRANULE, 0, object, 0));
    OK(cuMemRelease(object));
    kept = range;
    RELEASE(cuMemUnmap(range, GRANULE));
    RELEASE(cuMemAddressFree(range, GRANULE));
}

static CUarray new_array(unsigned flags) {
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {512, 512, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1, flags};
    OK(cuArray3DCreate_v2(&array, &shape));
    return array;
}

// Maps new memory of this many granules into a rectangle, and releases it. With none, it unmaps.
static void remap(CUarray array, unsigned x, unsigned y, unsigned width, unsigned height, size_t granules) {
    CUarrayMapInfo change = {};
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE, 0}, {}};
    change.array = array;
    change.sparseLevel = {0, 0, {x, y, 0}, {width, height, 1}};
    change.memOperationType = granules ? CU_MEM_OPERATION_TYPE_MAP : CU_MEM_OPERATION_TYPE_UNMAP;
    if (granules)
        OK(cuMemCreate(&change.memHandle, granules * GRANULE, &properties, 0));
    OK(cuMemMapArrayAsync(&change, 1, nullptr));
    if (granules)
        OK(cuMemRelease(change.memHandle));
}

SCENE(sparse_arrays) {
    CUarray sparse = new_array(CUDA_ARRAY3D_SPARSE);
    // The first is unmapped and replaced in three pieces. A corner of the second stays.
    remap(sparse, 0, 0, 256, 256, 1);
    remap(sparse, 0, 0, 128, 128, 0);
    remap(sparse, 0, 128, 256, 128, 0);
    remap(sparse, 128, 0, 256, 256, 2);
    remap(sparse, 0, 0, 512, 128, 0);
    remap(sparse, 0, 0, 256, 512, 0);
    kept = (CUdeviceptr)sparse;
    RELEASE(cuArrayDestroy(sparse));

    CUarray deferred = new_array(CUDA_ARRAY3D_DEFERRED_MAPPING);
    remap(deferred, 0, 0, 0, 0, 3);
    remap(deferred, 7, 7, 0, 0, 4);
    if (releases) {
        remap(deferred, 0, 0, 0, 0, 0);
        OK(cuArrayDestroy(deferred));
    }
}

int main(int argc, char **argv) {
    releases = argc > 2;
    run([] { use_device(0); });
    return play(argv[1]);
}
