//! Offers errors to the program's handler before they are reported. May run inside malloc.

use super::Error;
use super::callbacks::{Callback, ERROR_HANDLER, Role};
use crate::sys::stderr::Line;
use leakshim_schema::Fault;
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How many faults are missing from the dump.
static TAKEN: AtomicU64 = AtomicU64::new(0);

/// `leakshim_error`.
#[repr(C)]
struct Subject {
    kind: i32,
    message: *const c_char,
    address: usize,
    size: usize,
}

pub fn set(handler: Option<Callback>) {
    ERROR_HANDLER.set(handler);
}

pub fn is_running() -> bool {
    Role::ErrorHandler.is_running()
}

fn offer((kind, message): (i32, &'static CStr), address: usize, size: usize) -> bool {
    let subject = Subject {
        kind,
        message: message.as_ptr(),
        address,
        size,
    };
    ERROR_HANDLER
        .call(Role::ErrorHandler, &subject)
        .is_some_and(|result| result != 0)
}

/// Returns whether the program has taken the error over.
pub fn takes(error: &Error) -> bool {
    let described = match error.fault {
        Fault::MismatchedFree | Fault::MismatchedSize(_) | Fault::MismatchedAlignment => {
            (3, c"Mismatched free")
        }
        Fault::InvalidFree(_) => (8, c"Invalid free"),
        Fault::HeapOverrun(_) => (9, c"Heap buffer overrun"),
        Fault::HeapUnderrun(_) => (10, c"Heap buffer underrun"),
        Fault::HeapWriteAfterFree(_) => (11, c"Heap buffer written after free"),
        Fault::InvalidDeviceFree(_) => (4, c"Invalid device free"),
        Fault::DeviceOverrun(_) => (5, c"Device buffer overrun"),
        Fault::DeviceUnderrun(_) => (6, c"Device buffer underrun"),
        Fault::DeviceWriteAfterFree(_) => (7, c"Device buffer written after free"),
    };
    let is_taken = offer(described, error.address, error.size);
    TAKEN.fetch_add(is_taken.into(), Relaxed);
    is_taken
}

/// One of the API's own allocations has failed for good.
pub fn report_refusal(size: usize) {
    let described = match size as isize {
        0.. => (1, c"Out of memory"),
        _ => (2, c"Negative size, most likely from an overflow"),
    };
    if !offer(described, 0, size) {
        let (message, size) = (described.1.to_str().unwrap_or_default(), size as isize);
        Line::new(format_args!("{message}: cannot allocate {size} bytes")).print();
    }
}

/// For the dump.
pub fn note() -> Option<String> {
    let count = Some(TAKEN.load(Relaxed)).filter(|&count| count > 0)?;
    Some(format!(
        "errors that the program's own handler took over, and that are not listed: {count}"
    ))
}

/// In a forked child.
pub fn forget_taken() {
    TAKEN.store(0, Relaxed);
}
