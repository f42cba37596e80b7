//! The program's own functions, which it has asked us to call. A call may be made inside malloc,
//! and takes no lock. Registering uses the private heap.

use crate::sys::atomic::{AtomicPtr, AtomicUsize};
use crate::sys::{kernel, lock, tls};
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// Every callback has this form, but for its result.
pub type CallbackFn = unsafe extern "C" fn(subject: *const (), data: usize) -> i32;

#[derive(Clone, Copy)]
pub struct Callback {
    pub function: CallbackFn,
    pub data: usize,
}

impl Callback {
    /// Never freed, as a thread may read it at any later time.
    pub(super) fn lasting(self) -> *mut Self {
        Box::into_raw(Box::new(self))
    }
}

/// A bit of `tls::CALLBACKS`. No callback is entered from another of its kind.
#[derive(Clone, Copy)]
pub enum Role {
    Visitor = 1,
    ErrorHandler = 2,
    Collector = 4,
}

impl Role {
    pub fn is_running(self) -> bool {
        tls::CALLBACKS.get() & self as usize != 0
    }
}

pub static VISITORS: [Slot; 8] = [const { Slot::new() }; 8];
pub static ERROR_HANDLER: Slot = Slot::new();
pub static COLLECTOR: Slot = Slot::new();

/// The place of one callback.
pub struct Slot {
    pub(super) callback: AtomicPtr<Callback>,
    /// How many threads are in it.
    users: AtomicUsize,
}

impl Slot {
    const fn new() -> Self {
        Self {
            callback: AtomicPtr::new(null_mut()),
            users: AtomicUsize::new(0),
        }
    }

    pub fn get(&self) -> Option<&'static Callback> {
        // SAFETY: only lasting values are stored.
        unsafe { self.callback.load(SeqCst).as_ref() }
    }

    pub fn set(&self, callback: Option<Callback>) {
        let new = callback.map_or(null_mut(), Callback::lasting);
        if !self.callback.swap(new, SeqCst).is_null() {
            self.drain();
        }
    }

    /// Lets the program destroy what a removed callback uses. Waiting for ever, or inside a
    /// callback, could be a deadlock.
    pub(super) fn drain(&self) {
        if tls::CALLBACKS.get() == 0 {
            kernel::wait_until(Duration::from_secs(5), || self.users.load(SeqCst) == 0);
        }
    }

    /// `subject` must be the structure that `leakshim.h` promises to a callback in this role.
    pub fn call<T>(&self, role: Role, subject: &T) -> Option<i32> {
        if self.get().is_none() || role.is_running() || !lock::may_lock() {
            return None;
        }
        let outer = tls::CALLBACKS.get();
        tls::CALLBACKS.set(outer | role as usize);
        self.users.fetch_add(1, SeqCst);
        let result = self.get().map(|callback| {
            // SAFETY: the program registered the function for this. One that returns nothing
            // leaves a number that nobody reads.
            kernel::keeping_errno(|| unsafe {
                (callback.function)(from_ref(subject).cast(), callback.data)
            })
        });
        // The callback may have forked.
        let _ = self
            .users
            .fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
        tls::CALLBACKS.set(outer);
        result
    }
}

fn slots() -> impl Iterator<Item = &'static Slot> {
    VISITORS.iter().chain([&COLLECTOR, &ERROR_HANDLER])
}

/// The pointers that we keep for the program, which are roots.
pub fn data() -> impl Iterator<Item = usize> {
    slots().filter_map(|slot| Some(slot.get()?.data))
}

/// In a forked child.
pub fn forget_other_threads() {
    slots().for_each(|slot| slot.users.store(0, Relaxed));
}
