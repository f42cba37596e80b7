//! When a thread may take the hot path. May run inside malloc.
//!
//! A thread starts on the general path, with a long quarantine, so that a small program gets
//! Memcheck's exact answer. One that has proved busy gives that up for speed.

use crate::allocator::{self, bins, clear};
use crate::config;
use crate::events::watchers;
use crate::threads::thread::{self, Thread};
use leakshim_schema::settings::Unwinder;

const BUSY_AFTER: usize = 50_000;

/// Counts an allocation on the general path, and opens the hot path when it is time.
#[inline]
pub fn count(thread: &Thread, size: usize) {
    thread.allocs.add(1);
    thread.bytes_allocated.add(size);
    let is_due = thread.quarantine.is_long() && thread.allocs.get() >= BUSY_AFTER;
    if is_due && config::get().quarantine.is_none() {
        thread.quarantine.shorten();
        reopen_hot_path(thread);
    }
}

/// Opens the hot path for the calling thread, if it is busy and nothing asks for more care.
pub fn reopen_hot_path(thread: &Thread) {
    let config = config::get();
    let is_fit = config.unwinder == Unwinder::Fast && config.fill == 0;
    let is_due = !thread.quarantine.is_long() && !thread::is_ignoring();
    if is_fit && is_due && allocator::suits_hot_path() {
        thread.hot_limit.set(bins::SMALL);
        watchers::keep_off_hot_path(thread);
        thread.full_limit.set(clear::LARGE);
    }
}
