//! Copies memory that may be unmapped at any moment, as a library's is when another thread closes
//! it. Needs no signal handler and no lock, so it may run anywhere.

use super::arch::LEAST_PAGE;
use super::kernel::{self, Errno};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The address of libc's `__libc_single_threaded`, or zero before glibc 2.32.
static SINGLE_THREADED_FLAG: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `address` must be that of `__libc_single_threaded`.
pub unsafe fn use_single_threaded_flag(address: usize) {
    SINGLE_THREADED_FLAG.store(address, Relaxed);
}

fn is_single_threaded() -> bool {
    let flag = SINGLE_THREADED_FLAG.load(Relaxed) as *const u8;
    // SAFETY: the word is null or the address of a byte in libc's data.
    !flag.is_null() && unsafe { flag.read_volatile() } != 0
}

/// A type of which any bytes are a valid value.
///
/// # Safety
/// That must be so.
pub unsafe trait Plain: Copy {}

// SAFETY: these are integers, or are made of nothing else.
const _: () = {
    macro_rules! plain {
        ($($type:ty),*) => {$(
            // SAFETY: as above.
            unsafe impl Plain for $type {}
        )*};
    }
    plain!(u8, u16, u32, usize);
    plain!(libc::Elf64_Ehdr, libc::Elf64_Phdr, libc::Elf64_Sym);
};
// SAFETY: an array has no bytes but its items'.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Fills `items` from `address`, or fails if any of that memory cannot be read.
pub fn copy<T: Plain>(address: usize, items: &mut [T]) -> Option<()> {
    let (to, length) = (items.as_mut_ptr().cast::<u8>(), size_of_val(items));
    let end = address.checked_add(length)?;
    if !is_single_threaded() {
        let vectors = [[to as usize, length], [address, length]];
        let [local, remote] = vectors.each_ref().map(|vector| vector.as_ptr() as usize);
        let arguments = [kernel::tid() as usize, local, 1, remote, 1, 0];
        // SAFETY: the two arrays are `iovec`s, and only `items` is written.
        match unsafe { kernel::call(libc::SYS_process_vm_readv, arguments) } {
            Ok(copied) => return (copied == length).then_some(()),
            Err(Errno(libc::EFAULT)) => return None,
            // A sandbox forbids the call. What follows is the next best thing.
            Err(_) => {}
        }
    }
    let mut pages = (address & !(LEAST_PAGE - 1)..end).step_by(LEAST_PAGE);
    pages.all(kernel::is_readable).then_some(())?;
    // SAFETY: every page has just proved readable, and any bytes are a valid `T`.
    unsafe { to.copy_from(address as *const u8, length) };
    Some(())
}

pub fn value<T: Plain>(address: usize) -> Option<T> {
    // SAFETY: any bytes are a valid `T`.
    let mut value = [unsafe { std::mem::zeroed() }];
    copy(address, &mut value).map(|()| value[0])
}

/// The text at `address` without its terminator, cut at `limit` bytes. Uses the private heap.
pub fn string(mut address: usize, limit: usize) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < limit {
        // The next page need not be mapped.
        let (start, count) = (text.len(), (LEAST_PAGE - address % LEAST_PAGE).min(256));
        text.resize(start + count, 0);
        copy(address, &mut text[start..])?;
        if let Some(length) = text[start..].iter().position(|&byte| byte == 0) {
            text.truncate(start + length);
            break;
        }
        address += count;
    }
    text.truncate(limit);
    Some(text)
}
