//! What the shim asks the driver. Runs in the driver hooks, without any of our locks.

use super::driver::{Status, call};
use crate::sys::Span;

/// Zero if there is none.
pub fn current_context() -> Result<usize, Status> {
    let mut context = 0_usize;
    // SAFETY: the driver writes a handle.
    unsafe { call!(c"cuCtxGetCurrent", &raw mut context) }.map(|()| context)
}

pub fn current_device() -> Option<u16> {
    let mut device = 0_i32;
    // SAFETY: the driver writes an int.
    unsafe { call!(c"cuCtxGetDevice", &raw mut device) }.ok()?;
    device.try_into().ok()
}

/// `None` if the driver will not say.
pub fn is_primary_context_active(device: u16) -> Option<bool> {
    let (mut flags, mut active) = (0_u32, -1_i32);
    // SAFETY: the driver writes two ints.
    unsafe {
        call!(
            c"cuDevicePrimaryCtxGetState",
            device,
            &raw mut flags,
            &raw mut active
        )
    }
    .ok()?;
    (active >= 0).then_some(active != 0)
}

/// The allocation that `address` lies in.
pub fn allocation_around(address: usize) -> Option<Span> {
    let (mut base, mut size) = (0_usize, 0_usize);
    // SAFETY: the driver writes two words.
    unsafe {
        call!(
            c"cuMemGetAddressRange_v2",
            &raw mut base,
            &raw mut size,
            address
        )
    }
    .ok()?;
    Some(base..base.saturating_add(size))
}

/// Asks first in the way that needs no context.
pub fn allocation_start(address: usize) -> Option<usize> {
    use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as START;
    let mut start = 0_usize;
    // SAFETY: for this attribute the driver writes a word.
    match unsafe { call!(c"cuPointerGetAttribute", &raw mut start, START, address) } {
        Ok(()) if start != 0 => Some(start),
        _ => allocation_around(address).map(|span| span.start),
    }
}

pub fn device_of_pointer(address: usize) -> Option<u16> {
    use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as ORDINAL;
    let mut device = 0_i32;
    // SAFETY: for this attribute the driver writes an int.
    unsafe { call!(c"cuPointerGetAttribute", &raw mut device, ORDINAL, address) }.ok()?;
    device.try_into().ok()
}

/// Asking never disturbs a capture.
pub fn is_capturing(stream: usize) -> Result<bool, Status> {
    let mut status = 0_i32;
    // SAFETY: the driver writes an int, and the program has named the stream.
    unsafe { call!(c"cuStreamIsCapturing", stream, &raw mut status) }.map(|()| status != 0)
}
