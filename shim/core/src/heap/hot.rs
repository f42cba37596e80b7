//! The hot path: a block of glibc's, from a stack that has been seen before, on a busy thread. It
//! takes no lock and calls nothing but the allocator and the watchers, so it may run anywhere.
//! Whatever it declines goes to [`host`](crate::heap::host), which gives the same results.
//!
//! Each function is compiled twice. The `FULL` form also tells the watchers and takes blocks that
//! are too large for a bin. It is tried only after the plain one has declined, so that the plain
//! one has no instruction for either.

use super::table::{self, Granule, Leaf};
use super::{Block, Family};
use crate::allocator::bins::{Bins, SMALL};
use crate::allocator::{ALLOCATOR, Allocator, clear};
use crate::events::watchers::{self, Allocation, Call, Watcher};
use crate::glibc::malloc;
use crate::sys::arch::{Caller, prefetch, scrub_dead_stack};
use crate::threads::thread::Thread;
use crate::unwind::{EntryPoint, SiteId, depot};

#[inline(always)]
fn limit<const FULL: bool>(thread: &Thread) -> usize {
    match FULL {
        true => thread.full_limit.get(),
        false => thread.hot_limit.get(),
    }
}

#[inline(always)]
fn tell<const FULL: bool>(
    address: usize,
    size: usize,
    site: impl FnOnce() -> SiteId,
    event: impl Fn(&dyn Watcher, &Allocation),
) {
    if FULL && watchers::is_on() {
        let mut block = Allocation::on_host(address, size, site());
        watchers::each(|watcher| event(watcher, &block));
        // SAFETY: a local. Left in the dead stack, the address could hide a leak.
        unsafe { (&raw mut block.address).write_volatile(0) };
    }
}

#[inline(always)]
fn site_of(leaf: Leaf, address: usize) -> SiteId {
    let block = leaf.unscoped_block(leaf.index_of(address));
    block.map_or(SiteId::UNKNOWN, |block| block.site)
}

/// The thread and the stack, if an allocation of this size can take the hot path.
#[inline(always)]
fn admit<const FULL: bool>(
    function: &'static EntryPoint,
    size: usize,
    caller: Caller,
) -> Option<(&'static Thread, SiteId)> {
    let thread = Thread::current().filter(|thread| size < limit::<FULL>(thread))?;
    Some((thread, depot::recall(function, caller)?.id()))
}

#[inline(always)]
fn from_allocator(size: usize) -> Option<usize> {
    Some(ALLOCATOR.malloc(size)).filter(|&block| block != 0)
}

/// A zeroed block without a record.
#[inline(always)]
fn obtain_small(thread: &Thread, size: usize) -> Option<usize> {
    let address = match thread.quarantine.bins.take(size) {
        0 => from_allocator(size)?,
        recycled => recycled,
    };
    // SAFETY: the block is unused, and glibc's.
    unsafe { clear::small(address, malloc::least_usable_size(size)) };
    Some(address)
}

#[inline(always)]
fn record(thread: &Thread, block: Block) {
    #[cold]
    #[inline(never)]
    fn in_new_region(address: usize, size: usize, family: Family, stack: u32) {
        table::insert(Block::new(address, size, family, SiteId::of_stack(stack)));
    }
    thread.allocs.add(1);
    thread.bytes_allocated.add(block.size);
    match Leaf::of(block.address, Granule::GLIBC) {
        Some(leaf) => leaf.insert(block),
        None => in_new_region(block.address, block.size, block.family, block.site.0),
    }
}

/// # Safety
/// The program must be giving up the block.
#[inline(always)]
unsafe fn retire_small(thread: &Thread, leaf: Leaf, address: usize, size: usize) {
    leaf.remove(address);
    // Whichever way the block leaves its bin, this line is needed next.
    prefetch(address - malloc::HEADER / 2);
    if let displaced @ 1.. = thread.quarantine.bins.put(address, size) {
        // SAFETY: the program freed the displaced block earlier.
        unsafe { ALLOCATOR.free(displaced) };
    }
}

/// A zeroed, recorded block.
#[inline(always)]
pub fn allocate<const FULL: bool>(
    function: &'static EntryPoint,
    family: Family,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (thread, site) = admit::<FULL>(function, size, caller)?;
    let is_small = !FULL || size < SMALL;
    let address = match is_small {
        true => obtain_small(thread, size)?,
        // SAFETY: the block is new.
        false => from_allocator(size).inspect(|&address| unsafe {
            (address as *mut u8).write_bytes(0, ALLOCATOR.usable_size(address, size));
        })?,
    };
    record(thread, Block::new(address, size, family, site));
    tell::<FULL>(address, size, || site, |each, new| each.allocated(new));
    if !is_small {
        scrub_dead_stack();
    }
    Some(address)
}

/// The leaf and the size of a block that may leave by the hot path.
#[inline(always)]
fn find<const FULL: bool>(
    thread: &Thread,
    address: usize,
    family: Family,
) -> Option<(Leaf, usize)> {
    let limit = Some(limit::<FULL>(thread)).filter(|&limit| limit != 0)?;
    let leaf = Leaf::of(address, Granule::GLIBC)?;
    let size = leaf.size_if(address, family).filter(|&size| size < limit)?;
    Some((leaf, size))
}

/// `stated_size` is that of a sized `delete`.
///
/// # Safety
/// The program must be freeing `address`.
#[inline(always)]
pub unsafe fn release<const FULL: bool>(
    call: Call,
    address: usize,
    family: Family,
    stated_size: Option<usize>,
) -> Option<()> {
    let thread = Thread::current()?;
    let (leaf, size) = find::<FULL>(thread, address, family)
        .filter(|&(_, size)| stated_size.is_none_or(|stated| stated == size))?;
    let releasing = |each: &dyn Watcher, old: &Allocation| each.releasing(old, Some(call));
    tell::<FULL>(address, size, || site_of(leaf, address), releasing);
    // SAFETY: the caller's promise.
    unsafe {
        if !FULL || size < SMALL {
            retire_small(thread, leaf, address, size);
        } else {
            leaf.remove(address);
            ALLOCATOR.free(address);
            scrub_dead_stack();
        }
    }
    Some(())
}

/// `realloc` from one small size to another. The allocator may be able to grow a larger block in
/// its place.
///
/// # Safety
/// The program must be resizing `address`.
#[inline(always)]
pub unsafe fn resize<const FULL: bool>(
    function: &'static EntryPoint,
    address: usize,
    size: usize,
    caller: Caller,
) -> Option<usize> {
    let (leaf, old_size) = find::<FULL>(Thread::current()?, address, Family::Malloc)
        .filter(|&(_, old_size)| size != 0 && (!FULL || old_size.max(size) < SMALL))?;
    let (thread, site) = admit::<FULL>(function, size, caller)?;
    let old_site = if FULL { site_of(leaf, address) } else { site };
    let is_in_place = size >= old_size && Bins::is_same_bin(size, old_size);
    let moved = match is_in_place {
        true => address,
        false => obtain_small(thread, size)?,
    };
    let new = Block::new(moved, size, Family::Malloc, site);
    record(thread, new);
    if !is_in_place {
        // SAFETY: the caller's promise, and both blocks have room for what is copied.
        unsafe {
            let kept = ALLOCATOR.usable_size(address, old_size).min(size);
            (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
            retire_small(thread, leaf, address, old_size);
        }
    }
    let resized = |each: &dyn Watcher, old: &Allocation| each.resized(old, &new.into());
    tell::<FULL>(address, old_size, || old_site, resized);
    Some(moved)
}
