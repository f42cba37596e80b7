//! The threads that wait in a signal handler for a check to end. Each keeps its entry on its own
//! stack, so this allocates nothing. Runs in that handler, and in a check.

use crate::sys::atomic::{AtomicBool, AtomicPtr};
use crate::sys::kernel;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

struct Entry<T> {
    older: *mut Entry<T>,
    value: T,
    is_released: AtomicBool,
}

/// The newest entry, or null, or [`Self::CLOSED`] outside a check.
pub struct Arrivals<T>(AtomicPtr<Entry<T>>);

impl<T: Copy> Arrivals<T> {
    const CLOSED: *mut Entry<T> = std::ptr::dangling_mut();

    pub const fn new() -> Self {
        Self(AtomicPtr::new(Self::CLOSED))
    }

    pub fn open(&self) {
        self.0.store(null_mut(), Release);
    }

    /// Shows `value` until [`Self::close`]. Returns at once if that has come already.
    pub fn wait(&self, value: T) {
        let mut entry = Entry {
            older: null_mut(),
            value,
            is_released: AtomicBool::new(false),
        };
        let entry = &raw mut entry;
        let join = |newest| {
            // SAFETY: nobody else can see the entry until the exchange succeeds.
            unsafe { (*entry).older = newest };
            (newest != Self::CLOSED).then_some(entry)
        };
        if self.0.fetch_update(AcqRel, Acquire, join).is_ok() {
            // SAFETY: the entry is this frame's.
            kernel::wait_until(Duration::MAX, || unsafe {
                (*entry).is_released.load(Acquire)
            });
        }
    }

    /// # Safety
    /// The list must be open, and stay so meanwhile.
    pub unsafe fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        // SAFETY: entries last until the list is closed.
        let entry = |link: *mut Entry<T>| unsafe { link.as_ref() };
        let entries = std::iter::successors(entry(self.0.load(Acquire)), |it| entry(it.older));
        entries.map(|entry| entry.value).find(is_wanted)
    }

    /// # Safety
    /// The list must be open.
    pub unsafe fn close(&self) {
        let mut next = self.0.swap(Self::CLOSED, AcqRel);
        // SAFETY: an entry lasts until it is released, and is not touched after that.
        while let Some(entry) = unsafe { next.as_ref() } {
            next = entry.older;
            entry.is_released.store(true, Release);
        }
    }
}
