//! The general path: allocating, resizing and releasing host blocks, in every case. May run inside
//! malloc, and in a signal handler that interrupted it.
//!
//! The stack is captured before a block is obtained, so that the unwinder's frames leave no copy of
//! the new address on the program's stack.

use super::freed_by::FreedBy;
use super::slot::{self, Place};
use super::table::{self, Granule};
use super::{Block, Request, forwarded, hot, ignored, invalid, records};
use crate::allocator::slabs::{self, Class};
use crate::allocator::{self, ALLOCATOR};
use crate::config;
use crate::events::watchers::{self, Allocation, Call, Space};
use crate::gaps::Gap;
use crate::glibc::{loader, malloc};
use crate::sys::arch::scrub_dead_stack;
use crate::threads::thread::{self, Thread};
use crate::unwind::SiteId;
use leakshim_schema::settings::Unwinder;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// While the quarantine is long, `realloc` moves blocks up to this size, as Memcheck's does.
const ALWAYS_MOVED: usize = 64 << 10;

/// How to get a block if the slabs do not serve it.
pub struct Source<'a> {
    pub alignment: usize,
    pub is_zeroed: bool,
    /// Calls the next allocator for so many bytes.
    pub allocate: &'a dyn Fn(usize) -> usize,
}

impl Source<'_> {
    pub const MALLOC: Source<'static> = Source {
        alignment: 1,
        is_zeroed: false,
        allocate: &|size| ALLOCATOR.malloc(size),
    };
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

/// A program that sets a `__malloc_hook` expects it to be called.
#[inline(always)]
fn may_use_slabs() -> bool {
    allocator::has_slabs() && !malloc::is_hooked()
}

/// Opens the hot path for the calling thread, unless something asks for more care.
#[inline(always)]
fn set_hot_limit(thread: &Thread) {
    let is_open = may_use_slabs()
        && thread.frees_at_once
        && config::get().unwinder == Unwinder::Fast
        && !thread::is_ignoring();
    thread
        .hot_limit
        .set(usize::from(is_open) * (slabs::MAX_SIZE + 1));
}

/// A recorded block that is zeroed from the start, or zero.
#[inline(always)]
fn obtain(thread: Option<&Thread>, request: &Request, source: &Source<'_>, site: SiteId) -> usize {
    // The hot path must never take a `link_map`, whose release tells that a library has gone.
    let in_slab = thread.filter(|_| may_use_slabs() && !loader::contains(request.caller.pc()));
    let address = in_slab.and_then(|thread| {
        let class = Class::aligned(request.size, source.alignment)?;
        // SAFETY: the slot is free, and of a class with room for the size.
        Some(unsafe {
            slot::occupy(
                hot::take(thread, class)?,
                class,
                request.size,
                request.family,
                site,
            )
        })
    });
    let address = address.unwrap_or_else(|| {
        let address = forwarded::allocate(thread, request, source.is_zeroed, source.allocate, site);
        scrub_dead_stack();
        address
    });
    count(thread, request, address, site);
    address
}

#[inline(always)]
fn count(thread: Option<&Thread>, request: &Request, address: usize, site: SiteId) {
    if address != 0 {
        thread.inspect(|thread| thread.count_allocation(request.size));
        if thread::is_ignoring() {
            ignored::add_block(&Block::new(address, request.size, request.family, site));
        }
    }
}

/// Returns the new block, or zero.
#[inline(never)]
pub fn allocate(request: &Request, source: &Source<'_>) -> usize {
    if ALLOCATOR.is_calling_back() {
        return (source.allocate)(request.size);
    }
    examine_once();
    let thread = Thread::current_or_new();
    let site = thread::capture(request.function, request.caller);
    thread.inspect(|thread| set_hot_limit(thread));
    let address = obtain(thread, request, source, site);
    // An executable's own malloc that forwards to ours hides nothing.
    if Gap::HiddenAllocator.is_open() && address != 0 && request.function.0 == c"malloc" {
        Gap::HiddenAllocator.close();
    }
    if watchers::is_on() {
        tell_allocation(None, address, request.size, site);
    }
    address
}

#[inline(never)]
fn tell_allocation(old: Option<Block>, address: usize, size: usize, site: SiteId) {
    let new = Allocation::on_host(address, size, site);
    match old {
        _ if address == 0 => watchers::failed(Space::Host, size, site),
        Some(old) => watchers::each(|watcher| watcher.resized(&old.into(), &new)),
        None => watchers::each(|watcher| watcher.allocated(&new)),
    }
    scrub_dead_stack();
}

#[inline(always)]
fn tell_release(request: &Request, block: &Block) {
    let (function, caller) = (request.function, request.caller);
    watchers::each(|watcher| watcher.releasing(&(*block).into(), Some(Call { function, caller })));
}

/// `request.size` is ignored; `stated_size` is that of a sized `delete`.
///
/// # Safety
/// The program must be freeing `address`, which is not zero.
#[inline(never)]
pub unsafe fn release(request: &Request, address: usize, stated_size: Option<usize>) {
    let address = records::without_tag(address);
    // SAFETY: the caller's promise.
    let forward = || unsafe { ALLOCATOR.free(address) };
    let Some(block) = records::find(address) else {
        return match ALLOCATOR.is_calling_back() {
            true => forward(),
            false => _ = invalid::handle(request, address, &|| (forward(), 0).1),
        };
    };
    request.report_any_fault(&block, stated_size);
    tell_release(request, &block);
    let freed_by = match config::get().explain {
        true => FreedBy::stack(thread::capture(request.function, request.caller)),
        false => FreedBy::caller(request.family, request.caller.pc()),
    };
    // SAFETY: the caller's promise.
    unsafe { retire(Thread::current_or_new(), &block, freed_by) };
    scrub_dead_stack();
}

/// # Safety
/// The program must be giving the block up.
#[inline(always)]
unsafe fn retire(thread: Option<&Thread>, block: &Block, freed_by: FreedBy) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(place) = Place::at(block.address) else {
            return forwarded::release(thread, block, freed_by);
        };
        place.vacate(freed_by.0);
        match thread {
            Some(thread) if thread.frees_at_once => hot::put(thread, place),
            Some(thread) => thread.quarantine.admit(block.span(), freed_by.0),
            None => slabs::give_back_one(block.address),
        }
    }
}

/// `realloc`.
///
/// # Safety
/// The program must be resizing `address`, which is not zero.
#[inline(never)]
pub unsafe fn resize(request: &Request, address: usize) -> usize {
    let address = records::without_tag(address);
    let old = records::find(address);
    if ALLOCATOR.is_calling_back() && old.is_none() {
        // SAFETY: the caller's promise.
        return unsafe { ALLOCATOR.realloc(address, request.size) };
    }
    examine_once();
    let thread = Thread::current_or_new();
    let site = thread::capture(request.function, request.caller);
    old.inspect(|old| request.report_any_fault(old, None));
    if let Some(old) = old.filter(|_| request.size == 0) {
        tell_release(request, &old);
    }
    // SAFETY: the caller's promise.
    let moved = unsafe {
        match &old {
            Some(old) => move_block(thread, request, old, site),
            None => invalid::handle(request, address, &|| {
                let moved = forwarded::adopt(request, address, site);
                count(thread, request, moved, site);
                moved
            }),
        }
    };
    if watchers::is_on() && (request.size != 0 || moved != 0) {
        tell_allocation(old.filter(|_| request.size != 0), moved, request.size, site);
    }
    scrub_dead_stack();
    moved
}

/// # Safety
/// As [`resize`].
#[inline(always)]
unsafe fn move_block(
    thread: Option<&Thread>,
    request: &Request,
    old: &Block,
    site: SiteId,
) -> usize {
    let place = Place::at(old.address);
    let is_careful = thread.is_some_and(|thread| thread.quarantine.is_long());
    // SAFETY: the caller's promise, and both blocks have room for what is copied.
    unsafe {
        if place.is_none() && !(is_careful && (1..=ALWAYS_MOVED).contains(&request.size)) {
            let was_ignored = ignored::has_flag(old.address);
            let moved = forwarded::resize(thread, request, old, site);
            count(thread, request, moved, site);
            if was_ignored && moved == 0 && table::find(old.address).is_some() {
                ignored::add_block(old);
            }
            return moved;
        }
        let kept = place.map_or_else(|| forwarded::written_size(old), Place::usable_size);
        // As in glibc, a size of zero frees the block.
        let moved = match request.size {
            0 => 0,
            _ => obtain(thread, request, &Source::MALLOC, site),
        };
        if moved != 0 {
            (moved as *mut u8)
                .copy_from_nonoverlapping(old.address as *const u8, kept.min(request.size));
        }
        if moved != 0 || request.size == 0 {
            retire(thread, old, FreedBy::stack(site));
        }
        moved
    }
}
