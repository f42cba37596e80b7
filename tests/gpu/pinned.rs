//! Memory of the driver's that the host can read. Each block that is kept has the only pointer to
//! a host block, which is lost unless the shim can read it there.

use crate::{KEPT, Outcome, Stream, is_leaking};
use cudarc::driver::{result, sys};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

const ON_HOST: sys::CUmemLocation = sys::CUmemLocation {
    type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
    id: 0,
};

/// Keeps `memory`, and puts the pointer to a new host block at this offset in it.
///
/// # Safety
/// The host must be able to write that word.
unsafe fn keep(memory: u64, offset: u64) {
    // SAFETY: the caller's promise.
    unsafe { ((memory + offset) as *mut *mut u8).write(vec![1; 10_030].leak().as_mut_ptr()) };
    KEPT[0].store(memory, Relaxed);
}

pub fn kinds(_: &Stream) -> Outcome {
    let flags = [
        sys::CU_MEMHOSTALLOC_PORTABLE,
        sys::CU_MEMHOSTALLOC_DEVICEMAP,
        sys::CU_MEMHOSTALLOC_WRITECOMBINED,
    ];
    let mut registered = vec![0_u8; 10_034];
    let start = registered.as_mut_ptr().cast();
    // SAFETY: nothing reads the memory, and the vector is unregistered before it is freed.
    unsafe {
        for (size, flags) in (10_031..).zip(flags) {
            let memory = result::malloc_host(size, flags)?;
            if !is_leaking() {
                result::free_host(memory)?;
            }
        }
        sys::cuMemHostRegister_v2(start, registered.len(), 0).result()?;
        if is_leaking() {
            registered.leak();
            return Ok(());
        }
        sys::cuMemHostUnregister(start).result()
    }
}

/// The context ends with 256 MiB of numbers in pinned memory.
pub fn large(_: &Stream) -> Outcome {
    const SIZE: usize = 256 << 20;
    // SAFETY: the host may write to all of the block.
    unsafe {
        let memory = result::malloc_host(SIZE, 0)?;
        memory.write_bytes(0x3f, SIZE);
        keep(memory as u64, SIZE as u64 - 8);
    }
    Ok(())
}

pub fn pool(stream: &Stream) -> Outcome {
    let (mut pool, mut memory) = (null_mut(), 0);
    // SAFETY: zeroes are valid properties, and the host may write to the block once it exists.
    unsafe {
        let mut properties: sys::CUmemPoolProps = zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = ON_HOST;
        sys::cuMemPoolCreate(&raw mut pool, &raw const properties).result()?;
        sys::cuMemAllocFromPoolAsync(&raw mut memory, 10_035, pool, stream.cu_stream()).result()?;
        stream.synchronize()?;
        keep(memory, 0);
        sys::cuMemPoolDestroy(pool).result()
    }
}

pub fn physical(_: &Stream) -> Outcome {
    const SIZE: usize = 2 << 20;
    let (mut handle, mut range) = (0, 0);
    let access = sys::CUmemAccessDesc {
        location: ON_HOST,
        flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    // SAFETY: zeroes are valid properties, and the host is given access before it writes.
    unsafe {
        let mut properties: sys::CUmemAllocationProp = zeroed();
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = ON_HOST;
        sys::cuMemCreate(&raw mut handle, SIZE, &raw const properties, 0).result()?;
        sys::cuMemAddressReserve(&raw mut range, SIZE, 0, 0, 0).result()?;
        sys::cuMemMap(range, SIZE, 0, handle, 0).result()?;
        sys::cuMemSetAccess(range, SIZE, &raw const access, 1).result()?;
        keep(range, 0);
        sys::cuMemRelease(handle).result()
    }
}
