//! Rust's allocator inside the shim, which never touches the program's heap.
//!
//! It takes a lock, so inside malloc or a signal handler it may be used only after
//! `lock::may_lock`. A check has a second heap to itself, since the first may have been
//! interrupted or stopped in mid-change.

use super::arch::{LEAST_PAGE, abandon};
use super::lock::{Lock, RawLock};
use super::{pages, tls};
use dlmalloc::Dlmalloc;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr::null_mut;

struct OwnPages;

// SAFETY: `alloc` hands out fresh zeroed memory of the stated size, and nothing is taken back.
unsafe impl dlmalloc::Allocator for OwnPages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = size.max(256 << 10);
        pages::map_or_use_reserve(size).map_or((null_mut(), 0, 0), |start| (start as _, size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        LEAST_PAGE
    }
}

struct Heaps {
    shared: Lock<Dlmalloc<OwnPages>>,
    for_checks: UnsafeCell<Dlmalloc<OwnPages>>,
}

// SAFETY: `for_checks` is used only by the one thread that is making a check.
unsafe impl Sync for Heaps {}

/// The shared library makes this its global allocator.
pub struct PrivateHeap;

static HEAP: Heaps = Heaps {
    shared: Lock::new(Dlmalloc::new_with_allocator(OwnPages)),
    for_checks: UnsafeCell::new(Dlmalloc::new_with_allocator(OwnPages)),
};

pub fn lock() -> &'static RawLock {
    HEAP.shared.raw()
}

impl Heaps {
    fn with<T>(&self, action: impl FnOnce(&mut Dlmalloc<OwnPages>) -> T) -> T {
        if tls::CHECK.get() == 0 {
            return action(&mut self.shared.lock());
        }
        // SAFETY: checks are made one at a time, with signals blocked.
        action(unsafe { &mut *self.for_checks.get() })
    }
}

/// A check that runs out of memory gives up, where Rust would abort the program.
fn or_abandon_check(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        abandon_any_check();
    }
    block
}

/// Returns only if this thread is not making a check.
pub fn abandon_any_check() {
    if let escape @ 1.. = tls::CHECK.get() {
        // SAFETY: the word is set only while that `call_on_stack` runs.
        unsafe { abandon(escape) }
    }
}

// SAFETY: each method forwards to dlmalloc. A block returns to the heap that it came from, as a
// check neither changes the shared structures nor leaves anything of its own behind.
unsafe impl GlobalAlloc for PrivateHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        or_abandon_check(HEAP.with(|heap| unsafe { heap.malloc(layout.size(), layout.align()) }))
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller's promise.
        HEAP.with(|heap| unsafe { heap.c_free(block) });
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let moved =
            HEAP.with(|heap| unsafe { heap.realloc(block, layout.size(), layout.align(), size) });
        or_abandon_check(moved)
    }
}
