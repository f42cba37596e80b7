//! Keeps a check and `realloc` out of each other's way. May run inside malloc.
//!
//! While the allocator resizes a block, the block has no record, and a check would not see the
//! pointers in it. So a check first holds a [`Pause`], which lets the resizes that are under way
//! finish and makes new ones wait. If one does not finish in time, its block counts as a root.

use super::Block;
use crate::sys::{Span, kernel};
use crate::threads::thread::{self, Thread};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// While this lives, no thread begins a resize.
pub struct Pause(());

impl Pause {
    /// Waits up to `limit` for the other threads' resizes.
    pub fn begin(limit: Duration) -> Self {
        IS_PAUSED.store(true, SeqCst);
        let is_me = |thread| Thread::current().is_some_and(|me| std::ptr::eq(me, thread));
        kernel::wait_until(limit, || {
            thread::all().all(|thread| is_me(thread) || thread.resizing[0].get() == 0)
        });
        Self(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        IS_PAUSED.store(false, Relaxed);
    }
}

/// While this lives, the thread has a block without a record.
pub(super) struct Resizing<'a>(&'a Thread);

impl<'a> Resizing<'a> {
    #[inline(always)]
    pub fn begin(thread: &'a Thread, block: &Block) -> Self {
        if IS_PAUSED.load(Relaxed) {
            Self::wait_for_check();
        }
        thread.resizing[1].set(block.size);
        thread.resizing[0].set(block.address);
        compiler_fence(SeqCst);
        Self(thread)
    }

    #[cold]
    fn wait_for_check() {
        kernel::wait_until(Duration::from_secs(5), || !IS_PAUSED.load(Relaxed));
    }
}

impl Drop for Resizing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.resizing[0].set(0);
    }
}

/// For a check: the blocks that are being resized.
pub fn blocks() -> impl Iterator<Item = Span> {
    let all = thread::all().map(|thread| thread.resizing.each_ref().map(|word| word.get()));
    all.filter(|&[address, _]| address != 0)
        .map(|[address, size]| address..address + size)
}

/// In a forked child, where the other threads' resizes and checks will never end.
pub fn forget_other_threads() {
    IS_PAUSED.store(false, Relaxed);
    thread::all().for_each(|thread| thread.resizing[0].set(0));
}
