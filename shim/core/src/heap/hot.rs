//! The hot path: a small block, from a stack that has been seen before, with nothing wrong. May run
//! anywhere. Whatever it declines goes to [`host`](super::host), which gives the same results.
//!
//! Each function is compiled twice. The `FULL` form also tells the watchers, folds stacks and adds
//! Python frames. It is tried once the plain form has declined, which so has no code for any of that.

use super::Family;
use super::freed_by::FreedBy;
use super::slot::{self, Place};
use crate::allocator::slabs::{Class, Slot, youth};
use crate::config;
use crate::events::watchers::{self, Allocation, Call, Watcher};
use crate::python::{OBJECT_MALLOC, interpreter};
use crate::sys::arch::{Caller, scrub_dead_stack};
use crate::threads::thread::{self, Thread};
use crate::unwind::{EntryPoint, SiteId, depot, scopes};

#[inline(always)]
fn tell<const FULL: bool>(
    address: usize,
    size: usize,
    site: impl FnOnce() -> SiteId,
    event: impl Fn(&dyn Watcher, &Allocation),
) {
    if FULL {
        let mut block = Allocation::on_host(address, size, site());
        watchers::each(|watcher| event(watcher, &block));
        // SAFETY: a local. Left in the dead stack, the address could hide a leak.
        unsafe { (&raw mut block.address).write_volatile(0) };
    }
}

/// The thread and the stack, if an allocation of this size can take the hot path.
#[inline(always)]
fn admit<const FULL: bool>(
    function: &'static EntryPoint,
    size: usize,
    caller: Caller,
) -> Option<(&'static Thread, SiteId)> {
    let thread = Thread::current().filter(|thread| size < thread.hot_limit.get())?;
    let is_special = watchers::is_on() || thread.needs_full_capture();
    (is_special == FULL).then_some(())?;
    let site = match FULL && thread.needs_full_capture() {
        true => thread::capture(function, caller),
        false => depot::recall(function, caller)?.id(),
    };
    Some((thread, site))
}

/// A free slot, unless the heap is full.
#[inline(always)]
pub(super) fn take(thread: &Thread, class: Class) -> Option<Slot> {
    #[cold]
    #[inline(never)]
    fn slowly(thread: &Thread, class: Class) -> Option<Slot> {
        let slot = thread.cache.take_slowly(class);
        scrub_dead_stack();
        slot
    }
    let slot = thread.cache.take(class).or_else(|| slowly(thread, class))?;
    if slot.note().is_none() {
        super::request::report_reuse_of_damaged(slot, class);
    }
    Some(slot)
}

#[inline(always)]
pub(super) fn put(thread: &Thread, place: Place) {
    if !thread.cache.put(place.slot, place.class) {
        thread.cache.put_slowly(place.slot, place.class);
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
    allocate_for::<FULL>(thread, site, family, size)
}

/// The same for a small Python object.
#[inline(always)]
pub fn allocate_object(size: usize, caller: Caller) -> Option<usize> {
    let thread = Thread::current().filter(|thread| size < thread.hot_limit.get())?;
    let stack = thread.capture_object(interpreter::get()?, &OBJECT_MALLOC, caller)?;
    let site = SiteId(stack.number, scopes::current());
    match watchers::is_on() {
        true => allocate_for::<true>(thread, site, Family::Malloc, size),
        false => allocate_for::<false>(thread, site, Family::Malloc, size),
    }
}

#[inline(always)]
fn allocate_for<const FULL: bool>(
    thread: &Thread,
    site: SiteId,
    family: Family,
    size: usize,
) -> Option<usize> {
    let class = Class::of(size);
    // SAFETY: the slot is free, and of that class.
    let address = unsafe { slot::occupy(take(thread, class)?, class, size, family, site) };
    thread.count_allocation(size);
    tell::<FULL>(address, size, || site, |each, new| each.allocated(new));
    Some(address)
}

/// A block that may leave by the hot path.
#[inline(always)]
fn find(address: usize, family: Family) -> Option<Place> {
    Place::at(address).filter(|place| place.record.is_of(family) && place.is_intact())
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
    let fits = |place: &Place| stated_size.is_none_or(|size| size == place.size());
    // SAFETY: the caller's promise.
    unsafe { release_if::<FULL>(call, address, family, fits) }
}

/// # Safety
/// As [`release`].
#[inline(always)]
pub unsafe fn release_if<const FULL: bool>(
    call: Call,
    address: usize,
    family: Family,
    fits: impl Fn(&Place) -> bool,
) -> Option<()> {
    (watchers::is_on() == FULL).then_some(())?;
    let thread = Thread::current().filter(|thread| thread.frees_at_once)?;
    let place = find(address, family).filter(fits)?;
    let releasing = |each: &dyn Watcher, old: &Allocation| each.releasing(old, Some(call));
    tell::<FULL>(
        address,
        place.size(),
        || place.unscoped_block().site,
        releasing,
    );
    let freed_by = match FULL && config::get().explain {
        true => FreedBy::stack(call.site()),
        false => FreedBy::caller(family, call.caller.pc()),
    };
    // SAFETY: the caller's promise.
    unsafe { place.vacate(freed_by.0) };
    put(thread, place);
    Some(())
}

/// `realloc` from one small size to another.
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
    let old = find(address, Family::Malloc).filter(|_| size != 0)?;
    let (thread, site) = admit::<FULL>(function, size, caller)?;
    let (class, kept) = (Class::of(size), old.usable_size().min(size));
    // SAFETY: the caller's promise, and both slots have room for what is copied.
    let moved = unsafe {
        // While addresses are not reused, a block always moves, as it does under Memcheck.
        if class.room() == old.class.room() && youth::is_over() {
            slot::record(old.slot, class, size, Family::Malloc, site);
            ((address + kept) as *mut u8).write_bytes(0, size - kept);
            address
        } else {
            let moved = slot::occupy(take(thread, class)?, class, size, Family::Malloc, site);
            (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
            old.vacate(FreedBy::stack(site).0);
            put(thread, old);
            moved
        }
    };
    thread.count_allocation(size);
    let new = Allocation::on_host(moved, size, site);
    let resized = |each: &dyn Watcher, old: &Allocation| each.resized(old, &new);
    tell::<FULL>(address, old.size(), || old.unscoped_block().site, resized);
    Some(moved)
}
