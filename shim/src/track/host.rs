//! Allocating, resizing and releasing host blocks, for every case. May run inside malloc, and in
//! a signal handler that interrupted it.
//!
//! The stack is captured before the allocator is called, so that the unwinder's frames leave no
//! copy of the new address on the program's stack.

use super::allocator::{self, MALLOC, REALLOC};
use super::gaps::Gap;
use super::table::{self, Block, Family, Leaf};
use super::thread::{self, Thread};
use super::watch::{self, Allocation, Call, Space};
use super::{clear, errors, ignored};
use crate::glibc::malloc::{call_allocator, is_in_hook};
use crate::sys::arch::{Caller, PAGE, scrub_dead_stack};
use crate::sys::kernel;
use crate::unwind::{Function, StackId};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

/// While the quarantine is long, `realloc` moves blocks up to this size, as Memcheck's does.
const ALWAYS_MOVED: usize = 64 << 10;

/// A check is about to stop the threads, so no block should be left without a record.
pub static RESIZES_HELD: AtomicBool = AtomicBool::new(false);

pub struct Request {
    pub function: &'static Function,
    pub family: Family,
    pub size: usize,
    pub caller: Caller,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Content {
    Recycled,
    Zeroed,
}

/// Calls the allocator, and again if it fails while the quarantine holds memory.
#[inline(always)]
fn obtain(thread: Option<&Thread>, allocate: &dyn Fn() -> usize) -> usize {
    let errno = kernel::errno();
    let allocate = || call_allocator(allocate);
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
        let common = [&MALLOC, &REALLOC].map(|next| next.name);
        allocator::has_own_library() && common.contains(&request.function.0)
    };
    // SAFETY: the caller's promise.
    unsafe {
        let usable = || allocator::usable_size(address, request.size);
        let end = match allocator::has_own_mapping(address) {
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
fn record(thread: Option<&Thread>, request: &Request, address: usize, stack: StackId) -> Block {
    let block = Block {
        address,
        size: request.size,
        family: request.family,
        stack,
    };
    table::insert(block);
    if let Some(thread) = thread {
        thread.count(request.size);
    }
    if ignored::is_in_scope() {
        ignored::add_block(&block);
    }
    block
}

#[inline(always)]
fn tell_release(request: &Request, block: &Block) {
    let (function, caller) = (request.function, request.caller);
    watch::each(|watcher| watcher.releasing(&(*block).into(), Some(Call { function, caller })));
}

/// Returns the block that `allocate` gives, or zero.
#[inline(never)]
pub fn allocate(request: &Request, content: Content, allocate: &dyn Fn() -> usize) -> usize {
    if is_in_hook() {
        return allocate();
    }
    allocator::examine_once();
    let thread = Thread::current_or_new();
    let stack = thread::capture(request.function, request.caller);
    let address = obtain(thread, allocate);
    if address != 0 {
        if content == Content::Recycled {
            // SAFETY: the block is new.
            unsafe { wipe_from(0, address, request) };
        }
        let block = record(thread, request, address, stack);
        watch::each(|watcher| watcher.allocated(&block.into()));
        // An executable's own malloc that forwards to ours hides nothing.
        if Gap::HiddenAllocator.is_open() && request.function.0 == MALLOC.name {
            Gap::HiddenAllocator.close();
        }
        scrub_dead_stack();
    } else {
        watch::failed(Space::Host, request.size, stack);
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
        return unsafe { allocator::release(address) };
    };
    errors::check_release(request, &block, stated_size);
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
        match thread.filter(|_| !is_in_hook()) {
            Some(thread) => thread.quarantine.admit(block.address, block.size),
            None => allocator::release(block.address),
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
    if is_in_hook() && found.is_none() {
        // SAFETY: the caller's promise.
        return unsafe { REALLOC.call([address, request.size]) };
    }
    allocator::examine_once();
    let thread = Thread::current_or_new();
    let stack = thread::capture(request.function, request.caller);
    match &found {
        Some((_, old)) => errors::check_release(request, old, None),
        None => settle_unknown(address),
    }
    let old = found.map(|(_, old)| old);
    if let Some(old) = old.filter(|_| request.size == 0) {
        tell_release(request, &old);
    }
    // SAFETY: the caller's promise.
    let moved = unsafe { move_block(thread, request, address, found, stack) };
    if watch::is_on() {
        tell_resize(
            old.filter(|_| request.size != 0),
            moved,
            request.size,
            stack,
        );
    }
    moved
}

fn tell_resize(old: Option<Block>, address: usize, size: usize, stack: StackId) {
    let space = Space::Host;
    let new = Allocation {
        space,
        address,
        size,
        stack,
    };
    match old {
        _ if address == 0 && size == 0 => {}
        _ if address == 0 => watch::failed(space, size, stack),
        Some(old) => watch::each(|watcher| watcher.resized(&old.into(), &new)),
        None => watch::each(|watcher| watcher.allocated(&new)),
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
    stack: StackId,
) -> usize {
    let is_careful = thread.is_some_and(|thread| thread.quarantine.is_long());
    // SAFETY: the caller's promise.
    unsafe {
        let Some((leaf, old)) = found else {
            let moved = call_allocator(|| REALLOC.call([address, request.size]));
            if moved != 0 {
                record(thread, request, moved, stack);
            }
            return moved;
        };
        let kept = allocator::usable_size(address, old.size).min(request.size);
        if is_careful && (1..=ALWAYS_MOVED).contains(&request.size) {
            let moved = obtain(thread, &|| MALLOC.call([request.size]));
            if moved != 0 {
                (moved as *mut u8).copy_from_nonoverlapping(address as *const u8, kept);
                wipe_from(kept, moved, request);
                record(thread, request, moved, stack);
                leaf.remove(address);
                retire(thread, &old);
                scrub_dead_stack();
            }
            return moved;
        }
        let _resizing = thread.map(|thread| Resizing::begin(thread, &old));
        let was_ignored = ignored::has_flag(address);
        leaf.remove(address);
        let reallocate = || REALLOC.call([address, request.size]);
        // With a size of zero, a null result means that the block was freed.
        let moved = if request.size == 0 {
            call_allocator(reallocate)
        } else {
            obtain(thread, &reallocate)
        };
        if moved != 0 {
            wipe_from(kept, moved, request);
            record(thread, request, moved, stack);
            scrub_dead_stack();
        } else if request.size != 0 {
            leaf.insert(old);
            was_ignored.then(|| ignored::add_block(&old));
        }
        moved
    }
}

/// Tells a check that this thread has a block without a record.
struct Resizing<'a>(&'a Thread);

impl<'a> Resizing<'a> {
    #[inline(always)]
    fn begin(thread: &'a Thread, block: &Block) -> Self {
        if RESIZES_HELD.load(Relaxed) {
            Self::wait_for_check();
        }
        thread.resizing[1].set(block.size);
        thread.resizing[0].set(block.address);
        compiler_fence(SeqCst);
        Self(thread)
    }

    #[cold]
    fn wait_for_check() {
        kernel::wait_until(Duration::from_secs(5), || !RESIZES_HELD.load(Relaxed));
    }
}

impl Drop for Resizing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.resizing[0].set(0);
    }
}
