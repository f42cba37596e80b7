//! The functions that build and launch graphs. Runs in the driver hooks.

use super::request::Request;
use super::sizes::{self, field};
use crate::runtimes::cuda::block::{Block, Place, key};
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::graphs::{self, Step};
use crate::runtimes::cuda::queries;
use crate::runtimes::cuda::records::LEDGER;
use cudarc::driver::sys::{
    CUDA_CHILD_GRAPH_NODE_PARAMS, CUDA_MEM_ALLOC_NODE_PARAMS, CUgraphChildGraphNodeOwnership,
    CUgraphNodeParams, CUgraphNodeType, CUresult,
};
use leakshim_schema::Resource;
use std::mem::offset_of;

/// `graph_at` is the argument with the graph to capture into, if the program gives one.
pub fn begin_capture(request: &Request<'_>, graph_at: Option<u8>) -> Status {
    let mut status = Status::SUCCESS;
    graphs::begin_capture(
        request.stream(0),
        graph_at.map(|index| request.argument(index.into())),
        || {
            status = request.forward();
            status == Status::SUCCESS
        },
    );
    status
}

/// The capture allocates and frees anew all that the graph did.
pub fn recapture(request: &Request<'_>) -> Status {
    const GRAPH: u8 = 2;
    let status = begin_capture(request, Some(GRAPH));
    if status == Status::SUCCESS {
        graphs::forget(request.argument(GRAPH.into()));
    }
    status
}

pub fn end_capture(request: &Request<'_>) -> Status {
    let (stream, site, status) = (request.stream(0), request.site(), request.forward());
    // A call from the wrong thread fails and leaves the capture running.
    let is_wrong_thread = status.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    if status == Status::SUCCESS || !queries::is_capturing(stream).unwrap_or(is_wrong_thread) {
        let graph = request.result(1, status);
        let outcome = status.ok().ok().map(|()| graph.unwrap_or(0));
        let is_new = graphs::end_capture(stream, outcome);
        if let Some(graph) = graph.filter(|_| is_new) {
            LEDGER.add(Block::new(
                Resource::Graph,
                graph,
                0,
                site,
                Place::default(),
            ));
        }
    }
    status
}

/// # Safety
/// The driver must have filled in the parameters at `at`.
unsafe fn allocation(request: &Request<'_>, at: usize) -> Step {
    type Node = CUDA_MEM_ALLOC_NODE_PARAMS;
    // SAFETY: the caller's promise.
    let (address, size, place) = unsafe {
        let place = sizes::place_of_pool(at + offset_of!(Node, poolProps));
        (
            field!(at, Node, dptr, usize),
            field!(at, Node, bytesize, usize),
            place,
        )
    };
    Step::Allocate(Block::new(
        Resource::GraphMemory,
        address,
        size,
        request.site(),
        place,
    ))
}

/// The graph is the second argument of each function that adds a node.
fn add(request: &Request<'_>, step: impl FnOnce() -> Option<Step>) -> Status {
    let status = request.forward();
    if let Some(step) = (status == Status::SUCCESS).then(step).flatten() {
        graphs::add_step(request.argument(1), step);
    }
    status
}

pub fn add_allocation_node(request: &Request<'_>) -> Status {
    add(request, || {
        // SAFETY: the call has succeeded.
        Some(unsafe { allocation(request, request.argument(4)) })
    })
}

pub fn add_free_node(request: &Request<'_>) -> Status {
    add(request, || {
        Some(Step::Free(request.argument(4), request.site()))
    })
}

pub fn add_node(request: &Request<'_>, parameters_at: usize) -> Status {
    const ALLOCATES: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32;
    const FREES: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE as u32;
    const CHILD: u32 = CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH as u32;
    const MOVED: u32 = CUgraphChildGraphNodeOwnership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE as u32;
    type Child = CUDA_CHILD_GRAPH_NODE_PARAMS;
    let at = request.argument(parameters_at);
    let details = at.wrapping_add(offset_of!(CUgraphNodeParams, __bindgen_anon_1));
    // SAFETY: the call has succeeded, and the type says what the details are.
    add(request, || unsafe {
        match field!(at, CUgraphNodeParams, type_, u32) {
            ALLOCATES => Some(allocation(request, details)),
            FREES => Some(Step::Free(*(details as *const usize), request.site())),
            CHILD if field!(details, Child, ownership, u32) == MOVED => {
                move_child(request, field!(details, Child, graph, usize));
                None
            }
            _ => None,
        }
    })
}

/// The parent owns the child from now on, so the program must not destroy it.
fn move_child(request: &Request<'_>, child: usize) {
    graphs::copy_steps(child, request.argument(1));
    graphs::forget(child);
    let call = Some(request.as_call());
    LEDGER.take(key(Resource::Graph, child), request.site(), call);
}

pub fn instantiate(request: &Request<'_>) -> Status {
    request.acquire(|handle, site| {
        LEDGER.add(Block::new(
            Resource::GraphExec,
            handle,
            0,
            site,
            Place::default(),
        ));
        graphs::copy_steps(request.argument(1), handle);
    })
}

/// The executable graph takes over the other's allocations, with their addresses.
pub fn update(request: &Request<'_>) -> Status {
    let status = request.forward();
    if status == Status::SUCCESS {
        graphs::forget(request.argument(0));
        graphs::copy_steps(request.argument(1), request.argument(0));
    }
    status
}

pub fn launch(request: &Request<'_>) -> Status {
    let status = request.forward();
    if status == Status::SUCCESS {
        graphs::launch(request.argument(0));
    }
    status
}
