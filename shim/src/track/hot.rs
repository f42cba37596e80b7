//! The hot path: a small block of glibc's, from a stack that has been seen before, on a busy
//! thread. It takes no lock and calls nothing but the allocator, so it may run anywhere.
//! Whatever it declines goes to [`host`](super::host), which gives the same results.

use super::allocator::{self, glibc};
use super::bins::Bins;
use super::clear;
use super::table::{self, Block, Family, Granule, Leaf};
use super::thread::Thread;
use crate::sys::arch::{Caller, prefetch};
use crate::unwind::{Function, StackId, depot};

/// The thread and the stack, if an allocation of this size can take the hot path.
#[inline(always)]
fn admit(
    function: &'static Function,
    size: usize,
    caller: Caller,
) -> Option<(&'static Thread, StackId)> {
    let thread = Thread::current().filter(|thread| size < thread.hot_limit.get())?;
    Some((thread, depot::recall(function, caller)?.id))
}

/// A zeroed block without a record.
#[inline(always)]
fn obtain(thread: &Thread, size: usize) -> Option<usize> {
    let address = match thread.quarantine.bins.take(size) {
        // SAFETY: malloc takes any size.
        0 => Some(unsafe { allocator::MALLOC.call([size]) }).filter(|&block| block != 0)?,
        recycled => recycled,
    };
    // SAFETY: the block is unused, and glibc's.
    unsafe { clear::small(address, glibc::least_usable_size(size)) };
    Some(address)
}

#[inline(always)]
fn record(thread: &Thread, address: usize, size: usize, family: Family, stack: StackId) -> usize {
    #[cold]
    #[inline(never)]
    fn in_new_region(address: usize, size: usize, family: Family, stack: StackId) {
        table::insert(Block {
            address,
            size,
            family,
            stack,
        });
    }
    thread.allocs.add(1);
    thread.bytes_allocated.add(size);
    match Leaf::of(address, Granule::GLIBC) {
        Some(leaf) => leaf.insert(Block {
            address,
            size,
            family,
            stack,
        }),
        None => in_new_region(address, size, family, stack),
    }
    address
}

/// # Safety
/// The program must be giving up the block.
#[inline(always)]
unsafe fn retire(thread: &Thread, leaf: Leaf, address: usize, size: usize) {
    leaf.remove(address);
    // Whichever way the block leaves its bin, this line is needed next.
    prefetch(address - glibc::HEADER / 2);
    if let displaced @ 1.. = thread.quarantine.bins.put(address, size) {
        // SAFETY: the program freed the displaced block earlier.
        unsafe { allocator::release(displaced) };
    }
}

/// A zeroed, recorded block.
#[inline(always)]
pub fn allocate(
    function: &'static Function,
    family: Family,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (thread, stack) = admit(function, size, caller)?;
    Some(record(thread, obtain(thread, size)?, size, family, stack))
}

/// The leaf and the size of a block that may leave by the hot path.
#[inline(always)]
fn find_small(thread: &Thread, address: usize, family: Family) -> Option<(Leaf, usize)> {
    let limit = Some(thread.hot_limit.get()).filter(|&limit| limit != 0)?;
    let leaf = Leaf::of(address, Granule::GLIBC)?;
    Some((
        leaf,
        leaf.size_if(address, family).filter(|&size| size < limit)?,
    ))
}

/// `stated_size` is that of a sized `delete`.
///
/// # Safety
/// The program must be freeing `address`.
#[inline(always)]
pub unsafe fn release(address: usize, family: Family, stated_size: Option<usize>) -> Option<()> {
    let thread = Thread::current()?;
    let (leaf, size) = find_small(thread, address, family)?;
    stated_size
        .is_none_or(|stated| stated == size)
        .then_some(())?;
    // SAFETY: the caller's promise.
    unsafe { retire(thread, leaf, address, size) };
    Some(())
}

/// `realloc` from one small size to another.
///
/// # Safety
/// The program must be resizing `address`.
#[inline(always)]
pub unsafe fn resize(
    function: &'static Function,
    address: usize,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (leaf, old_size) =
        find_small(Thread::current()?, address, Family::Malloc).filter(|_| size != 0)?;
    let (thread, stack) = admit(function, size, caller)?;
    if size >= old_size && Bins::is_same_bin(size, old_size) {
        return Some(record(thread, address, size, Family::Malloc, stack));
    }
    let moved = obtain(thread, size)?;
    // SAFETY: the caller's promise, and both blocks have room for what is copied.
    unsafe {
        let kept = allocator::usable_size(address).min(size);
        (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
        record(thread, moved, size, Family::Malloc, stack);
        retire(thread, leaf, address, old_size);
    }
    Some(moved)
}
