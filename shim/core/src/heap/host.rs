//! The general path: allocating, resizing and releasing host blocks, in every case.
//! May run inside malloc, and in
//! a signal handler that interrupted it.
//!
//! The stack is captured before the allocator is called, so that the unwinder's frames leave no
//! copy of the new address on the program's stack.

use super::resizing::Resizing;
use super::table::{self, Granule, Leaf};
use super::{Block, Request, ignored, warm_up};
use crate::allocator::{self, ALLOCATOR, Allocator, clear};
use crate::events::watchers::{self, Allocation, Call, Space};
use crate::gaps::Gap;
use crate::sys::arch::{PAGE, scrub_dead_stack};
use crate::sys::kernel;
use crate::threads::thread::{self, Thread};
use crate::unwind::SiteId;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// While the quarantine is long, `realloc` moves blocks up to this size, as Memcheck's does.
const ALWAYS_MOVED: usize = 64 << 10;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Content {
    Recycled,
    Zeroed,
}

/// Before the first block is recorded, the table's granule is chosen to suit the allocator.
#[inline(always)]
fn examine_once() {
    static IS_EXAMINED: AtomicBool = AtomicBool::new(false);
    #[cold]
    fn examine() {
        IS_EXAMINED.store(true, Relaxed);
        if !allocator::examine() {
            Granule::ANY.choose();
        }
    }
    if !IS_EXAMINED.load(Relaxed) {
        examine();
    }
}

/// Calls the allocator, and again if it fails while the quarantine holds memory.
#[inline(always)]
fn obtain(thread: Option<&Thread>, allocate: &dyn Fn() -> usize) -> usize {
    let errno = kernel::errno();
    match allocate() {
        0 if thread.is_some_and(|thread| kernel::keeping_errno(|| thread.quarantine.empty())) => {
            kernel::set_errno(errno);
            allocate()
        }
        block => block,
    }
}

/// Wipes the block from `offset` on, with the slack that the program may use or `realloc` may copy.
///
/// # Safety
/// The block must be live, and nothing may use that part of it yet.
#[inline]
unsafe fn wipe_from(offset: usize, address: usize, request: &Request) {
    // Not every block can be measured. A sanitizer cannot while it starts, and an allocator that
    // lacks a rarer function, as jemalloc lacks `pvalloc`, leaves that to glibc.
    let is_measurable = || {
        let common = [c"malloc", c"realloc"];
        allocator::has_own_library() && common.contains(&request.function.0)
    };
    // SAFETY: the caller's promise.
    unsafe {
        let usable = || ALLOCATOR.usable_size(address, request.size);
        let end = match ALLOCATOR.has_own_mapping(address) {
            // A mapping is fresh, but for the rest of the page in which it was cut short.
            true if offset == 0 => return,
            true => ((address + offset).next_multiple_of(PAGE) - address).min(usable()),
            false if allocator::is_glibc() || allocator::slack_is_used() || is_measurable() => {
                usable()
            }
            false => request.size,
        };
        clear::any(address + offset.min(end)..address + end);
    }
}

#[inline(always)]
fn record(thread: Option<&Thread>, request: &Request, address: usize, site: SiteId) -> Block {
    let block = Block {
        address,
        size: request.size,
        family: request.family,
        site,
    };
    table::insert(block);
    if let Some(thread) = thread {
        warm_up::count(thread, request.size);
    }
    if thread::is_ignoring() {
        ignored::add_block(&block);
    }
    block
}

#[inline(always)]
fn tell_release(request: &Request, block: &Block) {
    let (function, caller) = (request.function, request.caller);
    watchers::each(|watcher| watcher.releasing(&(*block).into(), Some(Call { function, caller })));
}

/// Returns the block that `allocate` gives, or zero.
#[inline(never)]
pub fn allocate(request: &Request, content: Content, allocate: &dyn Fn() -> usize) -> usize {
    if ALLOCATOR.is_calling_back() {
        return allocate();
    }
    examine_once();
    let thread = Thread::current_or_new();
    let site = thread::capture(request.function, request.caller);
    let address = obtain(thread, allocate);
    if address != 0 {
        if content == Content::Recycled {
            // SAFETY: the block is new.
            unsafe { wipe_from(0, address, request) };
        }
        let block = record(thread, request, address, site);
        watchers::each(|watcher| watcher.allocated(&block.into()));
        // An executable's own malloc that forwards to ours hides nothing.
        if Gap::HiddenAllocator.is_open() && request.function.0 == c"malloc" {
            Gap::HiddenAllocator.close();
        }
        scrub_dead_stack();
    } else {
        watchers::failed(Space::Host, request.size, site);
    }
    address
}

/// A block that is freed twice must reach the allocator twice, so that it aborts as it would
/// have without us.
#[cold]
fn settle_unknown(address: usize) {
    if table::was_freed(address) {
        thread::all().for_each(|thread| thread.quarantine.expel(address));
    }
}

/// `request.size` is ignored; `stated_size` is that of a sized `delete`.
///
/// # Safety
/// The program must be freeing `address`, which is not zero.
#[inline(never)]
pub unsafe fn release(request: &Request, address: usize, stated_size: Option<usize>) {
    let Some((leaf, block)) = table::find(address) else {
        settle_unknown(address);
        // SAFETY: the caller's promise.
        return unsafe { ALLOCATOR.free(address) };
    };
    request.report_any_mismatch(&block, stated_size);
    tell_release(request, &block);
    leaf.remove(address);
    // SAFETY: the caller's promise.
    unsafe { retire(Thread::current_or_new(), &block) };
    scrub_dead_stack();
}

/// # Safety
/// The program must just have given the block up.
#[inline]
unsafe fn retire(thread: Option<&Thread>, block: &Block) {
    // SAFETY: the caller's promise.
    unsafe {
        match thread.filter(|_| !ALLOCATOR.is_calling_back()) {
            Some(thread) => thread.quarantine.admit(block.address, block.size),
            None => ALLOCATOR.free(block.address),
        }
    }
}

/// `realloc`.
///
/// # Safety
/// The program must be resizing `address`, which is not zero.
#[inline(never)]
pub unsafe fn resize(request: &Request, address: usize) -> usize {
    let found = table::find(address);
    if ALLOCATOR.is_calling_back() && found.is_none() {
        // SAFETY: the caller's promise.
        return unsafe { ALLOCATOR.realloc(address, request.size) };
    }
    examine_once();
    let thread = Thread::current_or_new();
    let site = thread::capture(request.function, request.caller);
    match &found {
        Some((_, old)) => request.report_any_mismatch(old, None),
        None => settle_unknown(address),
    }
    let old = found.map(|(_, old)| old);
    if let Some(old) = old.filter(|_| request.size == 0) {
        tell_release(request, &old);
    }
    // SAFETY: the caller's promise.
    let moved = unsafe { move_block(thread, request, address, found, site) };
    if watchers::is_on() {
        tell_resize(old.filter(|_| request.size != 0), moved, request.size, site);
    }
    moved
}

fn tell_resize(old: Option<Block>, address: usize, size: usize, site: SiteId) {
    let space = Space::Host;
    let new = Allocation {
        space,
        address,
        size,
        site,
    };
    match old {
        _ if address == 0 && size == 0 => {}
        _ if address == 0 => watchers::failed(space, size, site),
        Some(old) => watchers::each(|watcher| watcher.resized(&old.into(), &new)),
        None => watchers::each(|watcher| watcher.allocated(&new)),
    }
    scrub_dead_stack();
}

/// # Safety
/// As [`resize`].
#[inline(always)]
unsafe fn move_block(
    thread: Option<&Thread>,
    request: &Request,
    address: usize,
    found: Option<(Leaf, Block)>,
    site: SiteId,
) -> usize {
    let is_careful = thread.is_some_and(|thread| thread.quarantine.is_long());
    // SAFETY: the caller's promise.
    unsafe {
        let Some((leaf, old)) = found else {
            let moved = ALLOCATOR.realloc(address, request.size);
            if moved != 0 {
                record(thread, request, moved, site);
            }
            return moved;
        };
        let kept = ALLOCATOR.usable_size(address, old.size).min(request.size);
        if is_careful && (1..=ALWAYS_MOVED).contains(&request.size) {
            let moved = obtain(thread, &|| ALLOCATOR.malloc(request.size));
            if moved != 0 {
                (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
                wipe_from(kept, moved, request);
                record(thread, request, moved, site);
                leaf.remove(address);
                retire(thread, &old);
                scrub_dead_stack();
            }
            return moved;
        }
        let _resizing = thread.map(|thread| Resizing::begin(thread, &old));
        let was_ignored = ignored::has_flag(address);
        leaf.remove(address);
        let reallocate = || ALLOCATOR.realloc(address, request.size);
        // With a size of zero, a null result means that the block was freed.
        let moved = if request.size == 0 {
            reallocate()
        } else {
            obtain(thread, &reallocate)
        };
        if moved != 0 {
            wipe_from(kept, moved, request);
            record(thread, request, moved, site);
            scrub_dead_stack();
        } else if request.size != 0 {
            leaf.insert(old);
            was_ignored.then(|| ignored::add_block(&old));
        }
        moved
    }
}
