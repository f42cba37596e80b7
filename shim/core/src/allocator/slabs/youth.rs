//! Whether freed slots are used again yet. May run anywhere.
//!
//! A dangling pointer to a reused address hides the leak of the block that now lies there. So, as in
//! Memcheck, no address is reused until the program has freed 20 MB, which most tests never do. That
//! costs little memory, since a slab whose blocks have all been freed goes back to the kernel. It
//! ends early if too many freed slots lie between live ones.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

/// In slots, which are larger than the blocks that Memcheck counts.
const MOST_FREED: usize = 32 << 20;
const MOST_STRANDED: isize = 2 << 20;

static IS_OVER: AtomicBool = AtomicBool::new(false);
static FREED: AtomicUsize = AtomicUsize::new(0);
static STRANDED: AtomicIsize = AtomicIsize::new(0);

#[inline(always)]
pub fn is_over() -> bool {
    IS_OVER.load(Relaxed)
}

pub fn end() {
    IS_OVER.store(true, Relaxed);
}

/// So many bytes of slots have been freed, and so many have left with their slabs.
pub(super) fn count(freed: usize, departed: usize) {
    if is_over() {
        return;
    }
    let change = freed as isize - departed as isize;
    if FREED.fetch_add(freed, Relaxed) > MOST_FREED
        || STRANDED.fetch_add(change, Relaxed) > MOST_STRANDED
    {
        end();
    }
}
