//! The hot path: a small block of glibc's, from a stack that has been seen before, on a busy
//! thread. It takes no lock and calls nothing but the allocator, so it may run anywhere.
//! Whatever it declines goes to [`host`](super::host), which gives the same results.
//!
//! Each function is compiled twice. The `WATCHED` form tells the watchers, and is tried only after
//! the plain one has declined, so that the plain one has no instruction for them.

use super::allocator::{self, glibc};
use super::bins::Bins;
use super::clear;
use super::table::{self, Block, Family, Granule, Leaf};
use super::thread::Thread;
use super::watch::{self, Allocation, Call, Watcher};
use crate::sys::arch::{Caller, prefetch};
use crate::unwind::{Function, StackId, depot};

#[inline(always)]
fn limit<const WATCHED: bool>(thread: &Thread) -> usize {
    match WATCHED {
        true => thread.watched_limit.get(),
        false => thread.hot_limit.get(),
    }
}

#[inline(always)]
fn tell<const WATCHED: bool>(
    address: usize,
    size: usize,
    stack: impl FnOnce() -> StackId,
    event: impl Fn(&dyn Watcher, &Allocation),
) {
    if WATCHED {
        let mut block = Allocation::on_host(address, size, stack());
        watch::each(|watcher| event(watcher, &block));
        // SAFETY: a local. Left in the dead stack, the address could hide a leak.
        unsafe { (&raw mut block.address).write_volatile(0) };
    }
}

#[inline(always)]
fn stack_of(leaf: Leaf, address: usize) -> StackId {
    let block = leaf.block(leaf.index_of(address));
    block.map_or(StackId::UNKNOWN, |block| block.stack)
}

/// The thread and the stack, if an allocation of this size can take the hot path.
#[inline(always)]
fn admit<const WATCHED: bool>(
    function: &'static Function,
    size: usize,
    caller: Caller,
) -> Option<(&'static Thread, StackId)> {
    let thread = Thread::current().filter(|thread| size < limit::<WATCHED>(thread))?;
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
pub fn allocate<const WATCHED: bool>(
    function: &'static Function,
    family: Family,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (thread, stack) = admit::<WATCHED>(function, size, caller)?;
    let address = record(thread, obtain(thread, size)?, size, family, stack);
    tell::<WATCHED>(
        address,
        size,
        || stack,
        |watcher, new| watcher.allocated(new),
    );
    Some(address)
}

/// The leaf and the size of a block that may leave by the hot path.
#[inline(always)]
fn find_small<const WATCHED: bool>(
    thread: &Thread,
    address: usize,
    family: Family,
) -> Option<(Leaf, usize)> {
    let limit = Some(limit::<WATCHED>(thread)).filter(|&limit| limit != 0)?;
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
pub unsafe fn release<const WATCHED: bool>(
    call: Call,
    address: usize,
    family: Family,
    stated_size: Option<usize>,
) -> Option<()> {
    let thread = Thread::current()?;
    let (leaf, size) = find_small::<WATCHED>(thread, address, family)?;
    stated_size
        .is_none_or(|stated| stated == size)
        .then_some(())?;
    let releasing = |watcher: &dyn Watcher, old: &Allocation| watcher.releasing(old, Some(call));
    tell::<WATCHED>(address, size, || stack_of(leaf, address), releasing);
    // SAFETY: the caller's promise.
    unsafe { retire(thread, leaf, address, size) };
    Some(())
}

/// `realloc` from one small size to another.
///
/// # Safety
/// The program must be resizing `address`.
#[inline(always)]
pub unsafe fn resize<const WATCHED: bool>(
    function: &'static Function,
    address: usize,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (leaf, old_size) =
        find_small::<WATCHED>(Thread::current()?, address, Family::Malloc).filter(|_| size != 0)?;
    let (thread, stack) = admit::<WATCHED>(function, size, caller)?;
    let old_stack = if WATCHED {
        stack_of(leaf, address)
    } else {
        stack
    };
    let done = |moved| {
        tell::<WATCHED>(
            address,
            old_size,
            || old_stack,
            |watcher, old| watcher.resized(old, &Allocation::on_host(moved, size, stack)),
        );
        Some(moved)
    };
    if size >= old_size && Bins::is_same_bin(size, old_size) {
        return done(record(thread, address, size, Family::Malloc, stack));
    }
    let moved = obtain(thread, size)?;
    // SAFETY: the caller's promise, and both blocks have room for what is copied.
    unsafe {
        let kept = allocator::usable_size(address).min(size);
        (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
        record(thread, moved, size, Family::Malloc, stack);
        retire(thread, leaf, address, old_size);
    }
    done(moved)
}
