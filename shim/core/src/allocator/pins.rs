//! Keeps glibc from giving back the top of a heap that the program keeps filling again. May run
//! inside malloc, and takes no lock.
//!
//! Natively, small blocks lie among the large ones, and so hold the top of the heap in place. The
//! slabs take those away. A loop with a few large temporaries then has its heap trimmed in each round,
//! and faults it in again. So once large blocks are seen to come and go, the start of the highest freed
//! one in each heap stays allocated, as a *pin*.

use super::forwarding::{self, ALLOCATOR};
use crate::config;
use crate::glibc::malloc;
use crate::sys::Span;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicIsize, AtomicUsize};

/// Smaller blocks are not counted. Nor is `realloc`, which errs towards no pin.
const LARGE: usize = 64 << 10;
/// Pins are set after this much has been reused, and go once as much has been freed for good.
const SWING: isize = 128 << 20;
/// Too large for glibc's caches, in which a freed pin would still part its neighbours.
const PIN_SIZE: usize = 2 << 10;

/// How far the bytes in large blocks are below their highest. Threads may race on these two, since
/// they only decide when to pin.
static FALL: AtomicIsize = AtomicIsize::new(0);
/// The bytes that have been allocated without reaching a new high.
static REUSED: AtomicIsize = AtomicIsize::new(0);
/// Heaps that share a place get one pin between them.
static PINS: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

/// Whether the block is in a heap of glibc's from which the slabs have taken the small ones. A
/// quarantine that the user has chosen must get every block.
///
/// # Safety
/// The block must be live.
unsafe fn applies_to(block: usize) -> bool {
    forwarding::has_slabs()
        && forwarding::has_known_chunks()
        && config::get().quarantine.is_none()
        // SAFETY: the caller's promise.
        && unsafe { !ALLOCATOR.has_own_mapping(block) }
}

/// # Safety
/// The block must be live, and come from the next allocator.
#[inline(always)]
pub unsafe fn count_allocation(block: usize, size: usize) {
    if size >= LARGE {
        // SAFETY: the caller's promise.
        unsafe { count_large(block, size) };
    }
}

/// # Safety
/// As for [`count_allocation`].
#[cold]
unsafe fn count_large(block: usize, size: usize) {
    // SAFETY: the caller's promise.
    if unsafe { !applies_to(block) } {
        return;
    }
    let fall = FALL.load(Relaxed);
    let reused = fall.min(size as isize);
    FALL.store(fall - reused, Relaxed);
    REUSED.store(SWING.min(REUSED.load(Relaxed) + reused), Relaxed);
}

/// Counts a block that the program has freed. Returns whether it has become a pin, and
/// otherwise the caller must free it.
///
/// # Safety
/// The block must come from the next allocator, and nothing else may have it.
#[inline(always)]
pub unsafe fn take(block: usize, size: usize) -> bool {
    // SAFETY: the caller's promise.
    size >= LARGE && unsafe { take_large(block..block + size) }
}

/// # Safety
/// As for [`take`].
#[cold]
unsafe fn take_large(block: Span) -> bool {
    // SAFETY: the caller's promise.
    if unsafe { !applies_to(block.start) } {
        return false;
    }
    let fall = FALL.load(Relaxed) + block.len() as isize;
    FALL.store(fall, Relaxed);
    if fall > SWING {
        release();
    }
    // SAFETY: the caller's promise. glibc shrinks a chunk in place, and only one thread gets the old pin.
    unsafe {
        let heap = malloc::heap_number(block.start, malloc::header(block.start));
        let pin = &PINS[heap % PINS.len()];
        // glibc keeps room for one block above the pin by itself.
        if REUSED.load(Relaxed) < SWING || block.start < pin.load(Relaxed) + LARGE {
            return false;
        }
        ALLOCATOR.free(pin.swap(ALLOCATOR.realloc(block.start, PIN_SIZE), AcqRel));
    }
    true
}

/// Lets the heaps shrink. Returns whether there was a pin.
pub fn release() -> bool {
    FALL.store(0, Relaxed);
    REUSED.store(0, Relaxed);
    let pins = PINS.iter().map(|pin| pin.swap(0, AcqRel));
    // SAFETY: only this thread has got the pin.
    let freed = pins
        .filter(|&pin| pin != 0)
        .map(|pin| unsafe { ALLOCATOR.free(pin) });
    freed.count() > 0
}

/// Any thread may ask.
pub fn all() -> impl Iterator<Item = Span> {
    let pins = PINS.iter().map(|pin| pin.load(Relaxed));
    pins.filter(|&pin| pin != 0).map(|pin| pin..pin + PIN_SIZE)
}
