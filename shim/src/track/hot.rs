//! The hot path: a small block of glibc's, from a stack that has been seen before, on a busy
//! thread. It takes no lock and calls nothing but the allocator, so it may run anywhere.
//! Whatever it declines goes to [`host`](super::host), which gives the same results.

use super::allocator::{self, glibc};
use super::clear;
use super::table::{self, Block, Family, Granule, Leaf};
use super::thread::Thread;
use crate::sys::arch::Caller;
use crate::unwind::{Function, depot};

/// A zeroed, recorded block.
#[inline(always)]
pub fn allocate(
    function: &'static Function,
    family: Family,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let thread = Thread::current().filter(|thread| size < thread.hot_limit.get())?;
    let stack = depot::recall(function, caller)?.id;
    // SAFETY: malloc takes any size.
    let address = Some(unsafe { allocator::MALLOC.call([size]) }).filter(|&block| block != 0)?;
    thread.allocs.add(1);
    thread.bytes_allocated.add(size);
    // SAFETY: the block is new, and glibc's.
    unsafe { clear::small(address, glibc::least_usable_size(size)) };
    let block = Block {
        address,
        size,
        family,
        stack,
    };
    match Leaf::of(address, Granule::GLIBC) {
        Some(leaf) => leaf.insert(block),
        None => insert_in_new_region(address, size, family, stack),
    }
    Some(address)
}

#[cold]
#[inline(never)]
fn insert_in_new_region(
    address: usize,
    size: usize,
    family: Family,
    stack: crate::unwind::StackId,
) {
    table::insert(Block {
        address,
        size,
        family,
        stack,
    });
}

/// `stated_size` is that of a sized `delete`.
///
/// # Safety
/// The program must be freeing `address`.
#[inline(always)]
pub unsafe fn release(address: usize, family: Family, stated_size: Option<usize>) -> Option<()> {
    let thread = Thread::current()?;
    let limit = Some(thread.hot_limit.get()).filter(|&limit| limit != 0)?;
    let leaf = Leaf::of(address, Granule::GLIBC)?;
    let size = leaf.size_if(address, family)?;
    (size < limit && stated_size.is_none_or(|stated| stated == size)).then_some(())?;
    leaf.remove(address);
    // SAFETY: the program freed the displaced block earlier.
    unsafe { allocator::release(thread.quarantine.exchange_recent(address)) };
    Some(())
}
