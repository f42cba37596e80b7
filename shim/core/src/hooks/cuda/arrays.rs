//! The functions that create arrays, and map physical memory into them. Runs in the driver hooks.

use super::action::Shape;
use super::request::Request;
use super::sizes::{self, field};
use crate::runtimes::cuda::block::Block;
use crate::runtimes::cuda::contexts::current_place;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::records::LEDGER;
use crate::runtimes::cuda::sparse_arrays::{self, Extent, Subresource};
use cudarc::driver::sys::CUarraySparseSubresourceType::CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL;
use cudarc::driver::sys::CUmemOperationType::CU_MEM_OPERATION_TYPE_MAP;
use cudarc::driver::sys::{CUDA_ARRAY3D_DEFERRED_MAPPING, CUDA_ARRAY3D_DESCRIPTOR, CUarrayMapInfo};
use leakshim_schema::Resource;

pub fn create(request: &Request<'_>, shape: Shape) -> Status {
    request.acquire(|handle, site| {
        let at = request.argument(1);
        // SAFETY: the driver has accepted the descriptor. A flat one has no flags.
        let (resource, size, flags) = unsafe {
            let flags = || field!(at, CUDA_ARRAY3D_DESCRIPTOR, Flags, u32);
            match shape {
                Shape::Flat => (Resource::Array, sizes::array_2d(at), 0),
                Shape::Solid => (Resource::Array, sizes::array_3d(at, 1), flags()),
                Shape::Mipmapped => {
                    let size = sizes::array_3d(at, request.argument(2) as u32);
                    (Resource::MipmappedArray, size, flags())
                }
            }
        };
        if flags & CUDA_ARRAY3D_DEFERRED_MAPPING != 0 {
            sparse_arrays::note_deferred(handle);
        }
        LEDGER.add(Block::new(resource, handle, size, site, current_place()));
    })
}

pub fn map(request: &Request<'_>) -> Status {
    let (site, status) = (request.site(), request.forward());
    if status != Status::SUCCESS {
        return status;
    }
    for index in 0..request.argument(1) as u32 as usize {
        let at = request.argument(0) + index * size_of::<CUarrayMapInfo>();
        // SAFETY: the driver has accepted the list.
        let (array, region, operation, physical) = unsafe {
            (
                field!(at, CUarrayMapInfo, resource, usize),
                region_of(at),
                field!(at, CUarrayMapInfo, memOperationType, u32),
                field!(at, CUarrayMapInfo, memHandle, usize),
            )
        };
        let physical = (operation == CU_MEM_OPERATION_TYPE_MAP as u32).then_some(physical);
        sparse_arrays::remap(array, region, physical, site);
    }
    status
}

/// # Safety
/// There must be a `CUarrayMapInfo` at `at`.
unsafe fn region_of(at: usize) -> (Subresource, Extent) {
    let range = |start: u64, length: u64| start..start.saturating_add(length);
    // SAFETY: the caller's promise; each member of the union is made of integers.
    unsafe {
        let kind = field!(at, CUarrayMapInfo, subresourceType, u32);
        let details = (&raw const (*(at as *const CUarrayMapInfo)).subresource).read_unaligned();
        if kind == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL as u32 {
            let tail = details.miptail;
            let extent = [range(tail.offset, tail.size), 0..1, 0..1];
            return (Subresource::MipTail { layer: tail.layer }, extent);
        }
        let part = details.sparseLevel;
        let axes = [
            (part.offsetX, part.extentWidth),
            (part.offsetY, part.extentHeight),
            (part.offsetZ, part.extentDepth),
        ];
        let (level, layer) = (part.level, part.layer);
        let extent = axes.map(|(start, length)| range(start.into(), length.into()));
        (Subresource::Level { level, layer }, extent)
    }
}
