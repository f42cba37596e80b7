//! Sizes and places, from the structures that the driver's functions take. May run anywhere.
//!
//! Fields are read one by one, as integers, since a newer driver has values that the enumerations
//! lack. Each function needs the address of a structure that the driver has just accepted.

use crate::runtimes::cuda::block::{Place, Residence};
use crate::sys::{WORD, kernel};
use cudarc::driver::sys::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_CUBEMAP, CUDA_ARRAY3D_DEFERRED_MAPPING,
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SPARSE, CUarray_format,
    CUmemAllocationProp, CUmemLocation, CUmemLocationType, CUmemPoolProps,
};
use std::mem::offset_of;

/// Reads one field, as `$as`, of the `$type` at `$address`, in an `unsafe` block.
macro_rules! field {
    ($address:expr, $type:ty, $($field:ident).+, $as:ty) => {
        (($address + std::mem::offset_of!($type, $($field).+)) as *const $as).read_unaligned()
    };
}
pub(super) use field;

/// Where memory of this `CUmemAllocationType` lies, at the `CUmemLocation` at `location`.
pub unsafe fn place_at(location: usize, allocation_type: u32) -> Place {
    use CUmemLocationType::*;
    // CUDA 13 added these two.
    const MANAGED: u32 = 2;
    const LOCALITY_DOMAIN: u32 = 6;
    // SAFETY: the caller's promise.
    let (kind, id) = unsafe {
        (
            field!(location, CUmemLocation, type_, u32),
            field!(location, CUmemLocation, id, i32),
        )
    };
    let host = CU_MEM_LOCATION_TYPE_HOST as u32..=CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT as u32;
    Place {
        context: 0,
        device: match kind {
            // The first byte is the device, and the second its domain.
            LOCALITY_DOMAIN => Some(id.to_ne_bytes()[0].into()),
            _ if kind == CU_MEM_LOCATION_TYPE_DEVICE as u32 => id.try_into().ok(),
            _ => None,
        },
        residence: match allocation_type {
            MANAGED => Residence::Managed,
            _ if host.contains(&kind) => Residence::Host,
            _ => Residence::Device,
        },
    }
}

/// From a `CUmemPoolProps`.
pub unsafe fn place_of_pool(at: usize) -> Place {
    let location = at + offset_of!(CUmemPoolProps, location);
    // SAFETY: the caller's promise.
    unsafe { place_at(location, field!(at, CUmemPoolProps, allocType, u32)) }
}

/// From a `CUmemAllocationProp`.
pub unsafe fn place_of_physical(at: usize) -> Place {
    let location = at + offset_of!(CUmemAllocationProp, location);
    // SAFETY: the caller's promise.
    unsafe { place_at(location, field!(at, CUmemAllocationProp, type_, u32)) }
}

/// Video formats, which vary, count as a byte for each channel.
fn bits_per_element(format: u32, channels: u32) -> usize {
    use CUarray_format::*;
    let is = |formats: &[CUarray_format]| formats.iter().any(|&known| known as u32 == format);
    let within = |first, last| (first as u32..=last as u32).contains(&format);
    let each = if is(&[
        CU_AD_FORMAT_UNSIGNED_INT32,
        CU_AD_FORMAT_SIGNED_INT32,
        CU_AD_FORMAT_FLOAT,
    ]) {
        32
    } else if is(&[
        CU_AD_FORMAT_UNSIGNED_INT16,
        CU_AD_FORMAT_SIGNED_INT16,
        CU_AD_FORMAT_HALF,
    ]) || within(CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4)
        || within(CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4)
    {
        16
    } else if within(CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC1_UNORM_SRGB)
        || within(CU_AD_FORMAT_BC4_UNORM, CU_AD_FORMAT_BC4_SNORM)
    {
        return 4;
    } else if within(CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB) {
        return 8;
    } else {
        8
    };
    each * channels as usize
}

/// The bytes of the elements, without the padding that the driver adds.
fn bytes(extents: [usize; 3], bits: usize) -> usize {
    let extents = extents.into_iter().map(|extent| extent.max(1));
    extents.fold(bits, usize::saturating_mul).div_ceil(8)
}

pub unsafe fn array_2d(at: usize) -> usize {
    type Shape = CUDA_ARRAY_DESCRIPTOR;
    // SAFETY: the caller's promise.
    unsafe {
        let extents = [
            field!(at, Shape, Width, usize),
            field!(at, Shape, Height, usize),
            1,
        ];
        let (format, channels) = (
            field!(at, Shape, Format, u32),
            field!(at, Shape, NumChannels, u32),
        );
        bytes(extents, bits_per_element(format, channels))
    }
}

pub unsafe fn array_3d(at: usize, levels: u32) -> usize {
    type Shape = CUDA_ARRAY3D_DESCRIPTOR;
    // SAFETY: the caller's promise.
    let (width, height, depth, flags, bits) = unsafe {
        (
            field!(at, Shape, Width, usize),
            field!(at, Shape, Height, usize),
            field!(at, Shape, Depth, usize),
            field!(at, Shape, Flags, u32),
            bits_per_element(
                field!(at, Shape, Format, u32),
                field!(at, Shape, NumChannels, u32),
            ),
        )
    };
    // These have no memory of their own.
    if flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
        return 0;
    }
    let has_layers = flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) != 0;
    let longest = width
        .max(height)
        .max(if has_layers { 1 } else { depth.max(1) });
    let level = |level| {
        let depth = if has_layers { depth } else { depth >> level };
        bytes([width >> level, height >> level, depth], bits)
    };
    (0..levels.clamp(1, longest.ilog2() + 1))
        .map(level)
        .fold(0, usize::saturating_add)
}

/// For a structure of a call that failed, which the driver may never have looked at.
pub fn can_read<T>(at: usize) -> bool {
    let ends = [at, at.wrapping_add(size_of::<T>() - WORD)];
    ends.into_iter().all(kernel::is_readable)
}
