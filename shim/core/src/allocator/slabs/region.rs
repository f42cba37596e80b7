//! The addresses of the heap and of its slabs' descriptors. May run anywhere; only the pool grows it.
//!
//! The heap grows upwards, as `brk` does, in a part of the address space that the kernel fills last.
//! Nothing is reserved ahead, since that would count against `ulimit -v` and `mlockall`. If something
//! else is ever mapped in the way, the heap is full, and glibc serves the rest.

use crate::sys::atomic::{AtomicBool, AtomicUsize};
use crate::sys::{Span, pages};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const SLAB: usize = 64 << 10;
pub const DESCRIPTOR: usize = 64;
/// The descriptors lie this far below the heap, where no underrun reaches.
const DESCRIPTORS_BELOW: usize = 1 << 30;
const MAX_LENGTH: usize = DESCRIPTORS_BELOW / 2 / DESCRIPTOR * SLAB;
/// Past this, the heap is large enough for huge pages to waste little of it.
const HUGE_FROM: usize = 48 << 20;

#[repr(align(64))]
struct Region {
    start: AtomicUsize,
    length: AtomicUsize,
    /// The greatest length so far. Descriptors are never unmapped, since any thread may read any.
    described: AtomicUsize,
}

static REGION: Region = Region {
    start: AtomicUsize::new(0),
    length: AtomicUsize::new(0),
    described: AtomicUsize::new(0),
};

#[inline(always)]
pub fn start() -> usize {
    REGION.start.load(Relaxed)
}

/// From the start of the heap, if `address` lies in it.
#[inline(always)]
pub fn offset_of(address: usize) -> Option<usize> {
    let length = REGION.length.load(Acquire);
    Some(address.wrapping_sub(start())).filter(|&offset| offset < length)
}

#[inline(always)]
pub fn contains(address: usize) -> bool {
    offset_of(address).is_some()
}

pub fn span() -> Span {
    start()..start() + REGION.length.load(Acquire)
}

#[inline(always)]
pub fn descriptor(index: usize) -> usize {
    start() - DESCRIPTORS_BELOW + index * DESCRIPTOR
}

/// The pages of the descriptors that a heap of this length has.
fn descriptor_pages(length: usize) -> Span {
    pages::around(descriptor(0)..descriptor(length / SLAB))
}

/// All that is mapped here, none of which is a root.
pub fn own_spans() -> impl Iterator<Item = Span> {
    let heap = Some(span()).filter(|heap| !heap.is_empty()).into_iter();
    heap.flat_map(|heap| [descriptor_pages(REGION.described.load(Relaxed)), heap])
}

/// Chooses where the heap starts. Its second byte is none that text has, so no string looks like a
/// pointer into it. It is as random as the address of the shim is.
pub fn place() -> bool {
    let mut random = &raw const REGION as usize;
    (0..4).any(|_| {
        random = (random ^ 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (gibibytes, huge_pages) = (4 * (random >> 58) + 1, (random >> 40) % 256 + 64);
        let start = 0x6080_0000_0000 + (gibibytes << 30) + huge_pages * pages::HUGE_PAGE;
        REGION.start.store(start, Relaxed);
        grow()
    })
}

static MAY_GROW: AtomicBool = AtomicBool::new(true);

/// From now on glibc serves whatever does not fit.
pub fn stop_growing() {
    MAY_GROW.store(false, Relaxed);
}

/// Adds at least one slab.
pub fn grow() -> bool {
    if !MAY_GROW.load(Relaxed) {
        return false;
    }
    let (length, greatest) = (span().len(), REGION.described.load(Relaxed));
    let ample = match length < HUGE_FROM {
        true => (length / 8).next_multiple_of(SLAB).max(4 * SLAB),
        false => (length + length / 32).next_multiple_of(pages::HUGE_PAGE) - length,
    };
    [ample, SLAB].into_iter().any(|more| {
        let added = span().end..span().end + more;
        let described = descriptor_pages(greatest).end..descriptor_pages(length + more).end;
        if length + more > MAX_LENGTH || !pages::map_at(added.clone()) {
            return false;
        }
        if !described.is_empty() && !pages::map_at(described) {
            // SAFETY: nothing knows of these pages yet.
            unsafe { pages::unmap(added) };
            return false;
        }
        if length >= HUGE_FROM {
            // SAFETY: this advice changes no content.
            unsafe { pages::advise(added, libc::MADV_HUGEPAGE) };
        }
        REGION.described.fetch_max(length + more, Relaxed);
        REGION.length.store(length + more, Release);
        true
    })
}

/// Returns whether the heap was longer.
///
/// # Safety
/// Nothing beyond that length may be in use.
pub unsafe fn shrink_to(length: usize) -> bool {
    let rest = start() + length..span().end;
    if !rest.is_empty() {
        REGION.length.store(length, Release);
        // SAFETY: the caller's promise.
        unsafe { pages::unmap(rest.clone()) };
    }
    !rest.is_empty()
}
