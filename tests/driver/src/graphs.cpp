// Graphs. Nodes run in the order in which they were added, which satisfies any dependencies.
#include "memory.h"
#include "streams.h"

namespace driver {
namespace {

struct Graph : Object {
    using Handle = CUgraph;
    Recording recording;
};

struct Executable : Object {
    using Handle = CUgraphExec;
    Recording recording;
    bool frees_on_launch = false;
};

template <class Add> CUresult add_node(CUgraphNode *out, CUgraph graph, Add add) {
    return entry([&] {
        require(out);
        add(object<Graph>(graph, CUDA_ERROR_INVALID_VALUE).recording);
        *out = reinterpret_cast<CUgraphNode>(next_serial());
    });
}

// A child that is moved is gone as far as the program is concerned.
void add_child(Recording &parent, CUgraph name, bool is_moved) {
    Graph &child = object<Graph>(name, CUDA_ERROR_INVALID_VALUE);
    Recording &added = child.recording;
    require(is_moved || !added.has_memory_nodes, CUDA_ERROR_NOT_SUPPORTED);
    auto append = [](auto &to, auto &from) { to.insert(to.end(), from.begin(), from.end()); };
    append(parent.steps, added.steps);
    append(parent.allocated, added.allocated);
    append(parent.user_objects, added.user_objects);
    parent.has_memory_nodes |= added.has_memory_nodes;
    if (is_moved)
        destroy(child);
}

} // namespace

Recording &recording_of(CUgraph graph) {
    return object<Graph>(graph, CUDA_ERROR_INVALID_VALUE).recording;
}

CUgraph make_graph(Recording recording) {
    Graph &graph = create<Graph>(nullptr);
    graph.recording = std::move(recording);
    return handle(&graph);
}

CUdeviceptr add_allocation(Recording &recording, size_t size, CUdevice ordinal) {
    Allocation &dormant = allocate_on_device(size, Kind::Graph, ordinal, nullptr);
    release(dormant);
    recording.has_memory_nodes = true;
    recording.allocated.push_back(dormant.address);
    // The record of graph memory is never erased.
    recording.steps.push_back([&allocation = dormant](Stream &) {
        if (allocation.status == Status::Dormant)
            charge(allocation.device, allocation.size);
        allocation.status = Status::Live;
        allocation.id = next_serial();
    });
    return dormant.address;
}

void add_free(Recording &recording, CUdeviceptr address) {
    Allocation &allocation = checked(containing(address));
    require(allocation.address == address && allocation.kind == Kind::Graph);
    recording.has_memory_nodes = true;
    recording.steps.push_back([address](Stream &stream) { free_in_order(stream, address); });
}

} // namespace driver

using namespace driver;

CUresult cuGraphCreate(CUgraph *out, unsigned flags) {
    return entry([&] {
        require(out && flags == 0);
        *out = make_graph({});
    });
}

CUresult cuGraphClone(CUgraph *out, CUgraph graph) {
    return entry([&] {
        require(out);
        Recording &recording = object<Graph>(graph, CUDA_ERROR_INVALID_VALUE).recording;
        require(!recording.has_memory_nodes, CUDA_ERROR_NOT_SUPPORTED);
        *out = make_graph(recording);
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return entry([&] { destroy(object<Graph>(graph, CUDA_ERROR_INVALID_VALUE)); });
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *, size_t,
                                CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    return add_node(out, graph, [&](Recording &recording) {
        require(node);
        node->dptr = add_allocation(recording, node->bytesize, node->poolProps.location.id);
    });
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *, size_t,
                               CUdeviceptr address) {
    return add_node(out, graph, [&](Recording &recording) { add_free(recording, address); });
}

CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *node) {
    if (node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return cuGraphAddMemAllocNode(out, graph, after, count, &node->alloc);
    if (node && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return cuGraphAddMemFreeNode(out, graph, after, count, node->free.dptr);
    return add_node(out, graph, [&](Recording &recording) {
        if (checked(node).type == CU_GRAPH_NODE_TYPE_GRAPH)
            return add_child(recording, node->graph.graph,
                             node->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
        require(node->type == CU_GRAPH_NODE_TYPE_EMPTY, CUDA_ERROR_NOT_SUPPORTED);
    });
}

CUresult cuGraphAddNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const void *,
                           size_t count, CUgraphNodeParams *node) {
    return cuGraphAddNode(out, graph, after, count, node);
}

CUresult cuGraphAddNode_v3(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const void *,
                           size_t count, CUgraphNodeParams *node) {
    return cuGraphAddNode(out, graph, after, count, node);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    return entry([&] {
        require(out);
        current_context();
        Recording &recording = object<Graph>(graph, CUDA_ERROR_INVALID_VALUE).recording;
        Executable &executable = create<Executable>(nullptr);
        executable.recording = recording;
        executable.frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        *out = handle(&executable);
    });
}

CUresult cuGraphInstantiate(CUgraphExec *out, CUgraph graph, CUgraphNode *, char *, size_t) {
    return cuGraphInstantiateWithFlags(out, graph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *out, CUgraph graph, CUgraphNode *, char *, size_t) {
    return cuGraphInstantiateWithFlags(out, graph, 0);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    if (!parameters)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = cuGraphInstantiateWithFlags(out, graph, parameters->flags);
    parameters->hErrNode_out = nullptr;
    parameters->result_out = result != CUDA_SUCCESS;
    return result;
}

CUresult cuGraphLaunch(CUgraphExec name, CUstream on) {
    return entry([&] {
        Executable &executable = object<Executable>(name, CUDA_ERROR_INVALID_VALUE);
        Stream &stream = stream_for_work(on);
        forbid_capture_of(stream);
        for (CUdeviceptr address : executable.recording.allocated)
            require(executable.frees_on_launch || containing(address)->status != Status::Live);
        for (Step &step : executable.recording.steps)
            step(stream);
    });
}

// Two graphs count as alike if they have as many nodes.
CUresult cuGraphExecUpdate_v2(CUgraphExec name, CUgraph graph, void *) {
    return entry([&] {
        Recording &old = object<Executable>(name, CUDA_ERROR_INVALID_VALUE).recording;
        require(old.steps.size() == recording_of(graph).steps.size());
        old = recording_of(graph);
    });
}

CUresult cuGraphExecDestroy(CUgraphExec name) {
    return entry([&] { destroy(object<Executable>(name, CUDA_ERROR_INVALID_VALUE)); });
}
