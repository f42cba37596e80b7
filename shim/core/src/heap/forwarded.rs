//! Blocks that the next allocator serves, whose records lie in the side table. May run inside malloc.

use super::freed_by::FreedBy;
use super::resizing::Resizing;
use super::{Block, Request, guards, table};
use crate::allocator::{self, ALLOCATOR, clear, pins, slabs};
use crate::sys::arch::page_size;
use crate::sys::kernel;
use crate::threads::thread::Thread;
use crate::unwind::SiteId;

/// Before a block of this size, as many empty slabs go back to the kernel, since it cannot use them.
const DISPLACES_SLABS: usize = 256 << 10;

/// Returns whether anything was given back.
#[cold]
fn make_room(thread: &Thread) -> bool {
    kernel::keeping_errno(|| {
        thread.quarantine.empty() | pins::release() | slabs::trim(Some(&thread.cache))
    })
}

/// Calls the allocator, and again if it fails while the shim holds free memory.
#[inline(always)]
fn obtain(thread: Option<&Thread>, size: usize, allocate: &dyn Fn(usize) -> usize) -> usize {
    if size >= DISPLACES_SLABS {
        slabs::release_idle(size);
    }
    let (errno, padded) = (kernel::errno(), size.saturating_add(guards::padding()));
    match allocate(padded) {
        0 if thread.is_some_and(make_room) => {
            kernel::set_errno(errno);
            allocate(padded)
        }
        block => block,
    }
}

/// Wipes the block from `offset` on, with the slack that the program may use or `realloc` may copy.
///
/// # Safety
/// The block must be live, and nothing may use that part of it yet.
#[inline(always)]
unsafe fn wipe_from(offset: usize, address: usize, request: &Request) {
    // Not every block can be measured. A sanitizer cannot while it starts, and an allocator that
    // lacks a rarer function, as jemalloc lacks `pvalloc`, leaves that to glibc.
    let is_measurable = || allocator::has_own_library() && request.is_common;
    // SAFETY: the caller's promise.
    unsafe {
        let usable = || ALLOCATOR.usable_size(address, request.size);
        let end = match ALLOCATOR.has_own_mapping(address) {
            // A mapping is fresh, but for the rest of the page in which it was cut short.
            true if offset == 0 => return,
            true => ((address + offset).next_multiple_of(page_size()) - address).min(usable()),
            false if allocator::is_glibc() || allocator::slack_is_used() || is_measurable() => {
                usable()
            }
            false => request.size,
        };
        clear::any(address + offset.min(end)..address + end);
    }
}

/// # Safety
/// The block must be new, and have come from [`obtain`].
#[inline(always)]
unsafe fn record(address: usize, request: &Request, site: SiteId) {
    if guards::padding() != 0 {
        // SAFETY: the caller's promise.
        unsafe { guards::write(address + request.size) };
    }
    table::insert(Block::new(address, request.size, request.family, site));
}

/// A zeroed, recorded block, or zero.
#[inline(always)]
pub(super) fn allocate(
    thread: Option<&Thread>,
    request: &Request,
    is_zeroed: bool,
    allocate: &dyn Fn(usize) -> usize,
    site: SiteId,
) -> usize {
    let address = obtain(thread, request.size, allocate);
    if address != 0 {
        // SAFETY: the block is new.
        unsafe {
            (!is_zeroed).then(|| wipe_from(0, address, request));
            record(address, request, site);
            pins::count_allocation(address, request.size);
        }
    }
    address
}

/// # Safety
/// The program must be giving the block up.
#[inline(always)]
pub(super) unsafe fn release(thread: Option<&Thread>, block: &Block, freed_by: FreedBy) {
    table::remove(block.address);
    // SAFETY: the caller's promise.
    unsafe {
        // A chunk whose header is damaged goes to glibc at once, which may never see it otherwise.
        let may_wait = || !ALLOCATOR.is_calling_back() && ALLOCATOR.is_sound(block.span());
        match thread.filter(|_| may_wait()) {
            Some(_) if pins::take(block.address, block.size) => {}
            Some(thread) => thread.quarantine.admit(block.span(), freed_by.0),
            None => ALLOCATOR.free(block.address),
        }
    }
}

/// How much of the block the program may have written.
///
/// # Safety
/// The block must be live.
pub(super) unsafe fn written_size(block: &Block) -> usize {
    match allocator::has_slabs() && !allocator::slack_is_used() {
        true => block.size,
        // SAFETY: the caller's promise.
        false => unsafe { ALLOCATOR.usable_size(block.address, block.size) },
    }
}

/// The allocator's own `realloc`.
///
/// # Safety
/// The program must be resizing the block.
#[inline(always)]
pub(super) unsafe fn resize(
    thread: Option<&Thread>,
    request: &Request,
    old: &Block,
    site: SiteId,
) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let kept = written_size(old).min(request.size);
        let _resizing = thread.map(|thread| Resizing::begin(thread, old));
        table::remove(old.address);
        // With a size of zero, a null result means that the block was freed.
        let moved = match request.size {
            0 => ALLOCATOR.realloc(old.address, 0),
            size => obtain(thread, size, &|size| ALLOCATOR.realloc(old.address, size)),
        };
        if moved != 0 {
            wipe_from(kept, moved, request);
            record(moved, request, site);
        } else if request.size != 0 {
            table::insert(*old);
        }
        moved
    }
}

/// The same for a block that has no record.
///
/// # Safety
/// The program must be resizing `address`.
pub(super) unsafe fn adopt(request: &Request, address: usize, site: SiteId) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let moved = match request.size {
            0 => ALLOCATOR.realloc(address, 0),
            size => obtain(None, size, &|size| ALLOCATOR.realloc(address, size)),
        };
        (moved != 0).then(|| record(moved, request, site));
        moved
    }
}
