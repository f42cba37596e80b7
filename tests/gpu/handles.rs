//! Handles whose rules the stand-in driver has only from the documentation.

use crate::{Outcome, Stream, is_leaking, plain};
use cudarc::driver::{result, sys};
use std::ffi::c_void;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

extern "C" fn do_nothing(_: *mut c_void) {}

/// A texture, a link state and a user object.
pub fn play(_: &Stream) -> Outcome {
    let (buffer, mut texture, mut link, mut object) = (plain(1024)?, 0, null_mut(), null_mut());
    // SAFETY: zeroes are valid descriptors, and the buffer is never read through the texture.
    unsafe {
        let mut resource: sys::CUDA_RESOURCE_DESC = zeroed();
        resource.resType = sys::CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
        resource.res.linear.devPtr = buffer;
        resource.res.linear.format = sys::CUarray_format::CU_AD_FORMAT_FLOAT;
        resource.res.linear.numChannels = 1;
        resource.res.linear.sizeInBytes = 1024;
        sys::cuTexObjectCreate(&raw mut texture, &resource, &zeroed(), null()).result()?;
        println!("texture: {texture}");
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &raw mut link).result()?;
        sys::cuUserObjectCreate(
            &raw mut object,
            (&raw const crate::KEPT).cast_mut().cast(),
            Some(do_nothing),
            2,
            1,
        )
        .result()?;
        sys::cuUserObjectRelease(object, 1).result()?;
        if !is_leaking() {
            sys::cuUserObjectRelease(object, 1).result()?;
            sys::cuLinkDestroy(link).result()?;
            sys::cuTexObjectDestroy(texture).result()?;
        }
        result::free_sync(buffer)
    }
}

/// The parent destroys the child.
pub fn moved_graph(_: &Stream) -> Outcome {
    let (mut parent, mut child, mut node) = (null_mut(), null_mut(), null_mut());
    // SAFETY: zeroes are valid parameters, and the child is not used once it has been moved.
    unsafe {
        sys::cuGraphCreate(&raw mut parent, 0).result()?;
        sys::cuGraphCreate(&raw mut child, 0).result()?;
        let mut parameters: sys::CUgraphNodeParams = zeroed();
        parameters.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH;
        parameters.__bindgen_anon_1.graph = sys::CUDA_CHILD_GRAPH_NODE_PARAMS {
            graph: child,
            ownership: sys::CUgraphChildGraphNodeOwnership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE,
        };
        sys::cuGraphAddNode(&raw mut node, parent, null(), 0, &raw mut parameters).result()?;
        result::graph::destroy(parent)
    }
}
