//! The shim's lock. It never parks in libc, never allocates, and can be held across `fork`.
//! May run inside malloc; a hook that a signal handler can reach asks [`may_lock`] first.

use super::arch::thread_pointer;
use super::{kernel, pages, tls};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// Set beside the owner's thread pointer while the lock is only kept from other threads.
const FROZEN: usize = 1;

/// False in a signal handler that interrupted the shim while it held a lock.
pub fn may_lock() -> bool {
    tls::LOCKS.get() == 0
}

/// Whether a hook may take locks and add to the structures behind them.
pub fn may_record() -> bool {
    may_lock() && !pages::is_scarce()
}

pub struct RawLock(AtomicUsize);

impl RawLock {
    fn try_take(&self, owner: usize) -> bool {
        self.0.load(Relaxed) == 0 && self.0.compare_exchange(0, owner, Acquire, Relaxed).is_ok()
    }

    fn take(&self, owner: usize, limit: Duration) -> bool {
        for _ in 0..200 {
            if self.try_take(owner) {
                return true;
            }
            std::hint::spin_loop();
        }
        kernel::wait_until(limit, || self.try_take(owner))
    }

    /// Keeps other threads out, for a fork or a check, while this one can still come and go.
    /// Fails after `limit`, or at once if a signal interrupted this thread inside the lock.
    pub fn freeze(&self, limit: Duration) -> bool {
        let me = thread_pointer();
        self.0.load(Relaxed) & !FROZEN != me && self.take(me | FROZEN, limit)
    }

    /// Undoes a successful [`Self::freeze`], and otherwise does nothing.
    pub fn thaw(&self) {
        if self.is_frozen_by_me() {
            self.0.store(0, Release);
        }
    }

    pub fn is_frozen_by_me(&self) -> bool {
        self.0.load(Relaxed) == thread_pointer() | FROZEN
    }
}

pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            raw: RawLock(AtomicUsize::new(0)),
            value: UnsafeCell::new(value),
        }
    }

    pub fn raw(&self) -> &RawLock {
        &self.raw
    }

    pub fn lock(&self) -> Guard<'_, T> {
        tls::LOCKS.set(tls::LOCKS.get() + 1);
        let me = thread_pointer();
        let afterwards = if self.raw.is_frozen_by_me() {
            self.raw.0.swap(me, Acquire)
        } else {
            self.raw.take(me, Duration::MAX);
            0
        };
        Guard {
            lock: self,
            afterwards,
        }
    }

    /// For a check, which must never wait: the value, if the check managed to freeze it.
    pub fn frozen(&self) -> Option<Guard<'_, T>> {
        self.raw.is_frozen_by_me().then(|| self.lock())
    }
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    afterwards: usize,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.lock.raw.0.store(self.afterwards, Release);
        tls::LOCKS.set(tls::LOCKS.get() - 1);
    }
}
