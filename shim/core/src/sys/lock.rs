//! The shim's lock. It never parks in libc, never allocates, and can be held across `fork`.
//! May run inside malloc; a hook that a signal handler can reach asks [`may_lock`] first.
//!
//! A lock is one word: zero, or its owner's thread pointer. `fork` and a check *freeze* locks, which
//! keeps other threads out while the freezing thread can still lock and unlock as usual.
//!
//! A fork needs one more rule. Our `prepare` handler freezes every lock, and libc then takes locks
//! of its own. Suppose another thread holds libc's list of streams and calls malloc. It waits for
//! our lock, the fork waits for the list, and neither would ever go on. So a fork that has been
//! held up for [`FORK_TIMEOUT`] lets other threads *steal* its locks, one critical section at a
//! time. If the process is copied in the middle of one, the child's records are *torn*: it stops
//! recording, and its check is marked incomplete.

use super::arch::thread_pointer;
use super::atomic::{AtomicBool, AtomicU64, AtomicUsize, spin_loop};
use super::{kernel, pages, tls};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

/// Set beside the owner's thread pointer while the lock is only kept from other threads.
const FROZEN: usize = 1;

/// How long a fork may keep the other threads waiting before they steal its locks.
const FORK_TIMEOUT: Duration = Duration::from_millis(100);

/// How much longer a check waits before it steals. A check keeps a lock for a long time, so a fork
/// that was merely slow would be sure to get a torn child.
const EXTRA_TIMEOUT_FOR_CHECKS: Duration = Duration::from_millis(400);

/// While a fork is under way, the word that its frozen locks hold. Otherwise zero.
static FORKING_OWNER: AtomicUsize = AtomicUsize::new(0);
/// The time from which those locks may be stolen.
static STEALABLE_FROM_NS: AtomicU64 = AtomicU64::new(0);
/// This process is a child that was copied while a lock was stolen.
static IS_TORN: AtomicBool = AtomicBool::new(false);

/// False in a signal handler that interrupted the shim while it held a lock.
#[inline]
pub fn may_lock() -> bool {
    tls::LOCKS.get() == 0 && !IS_TORN.load(Relaxed)
}

fn now_ns() -> u64 {
    kernel::clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

/// Whether a lock that holds `seen` is a fork's, and has been open to stealing for `delay`.
fn is_stealable(seen: usize, delay: Duration) -> bool {
    seen == FORKING_OWNER.load(Acquire)
        && now_ns() >= STEALABLE_FROM_NS.load(Relaxed) + delay.as_nanos() as u64
}

/// For a thread that has frozen every lock and is about to fork.
pub fn allow_stealing() {
    STEALABLE_FROM_NS.store(now_ns() + FORK_TIMEOUT.as_nanos() as u64, Relaxed);
    FORKING_OWNER.store(thread_pointer() | FROZEN, Release);
}

/// Thaws `locks` after a fork. In the child, a thief will never give one back.
pub fn thaw_after_fork(locks: impl Iterator<Item = &'static RawLock>, is_child: bool) {
    let me = thread_pointer() | FROZEN;
    if FORKING_OWNER.load(Relaxed) != me {
        return locks.for_each(RawLock::thaw);
    }
    // Stealing stays allowed meanwhile, as a thief may need an inner lock before it can finish.
    for lock in locks {
        let thaw = || lock.0.compare_exchange(me, 0, AcqRel, Relaxed).is_ok();
        if !is_child {
            kernel::wait_until(Duration::MAX, thaw);
        } else if !thaw() {
            IS_TORN.store(true, Relaxed);
        }
    }
    let _ = FORKING_OWNER.compare_exchange(me, 0, Relaxed, Relaxed);
}

pub fn is_torn() -> bool {
    IS_TORN.load(Relaxed)
}

/// Whether a hook may take locks and add to the structures behind them.
#[inline]
pub fn may_record() -> bool {
    may_lock() && !pages::is_scarce()
}

/// Runs `action`, which holds a lock of another kind, so that [`may_lock`] knows of it.
pub fn as_if_locked<T>(action: impl FnOnce() -> T) -> T {
    tls::LOCKS.set(tls::LOCKS.get() + 1);
    let result = action();
    tls::LOCKS.set(tls::LOCKS.get() - 1);
    result
}

pub struct RawLock(AtomicUsize);

impl RawLock {
    /// Waits until the lock holds a value that `is_free`, and returns that value.
    fn take(
        &self,
        owner: usize,
        limit: Duration,
        is_free: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let mut seen = 0;
        let mut try_take = || {
            seen = self.0.load(Relaxed);
            is_free(seen)
                && self
                    .0
                    .compare_exchange(seen, owner, Acquire, Relaxed)
                    .is_ok()
        };
        let mut spins = std::iter::repeat_with(spin_loop).take(200);
        let is_taken =
            try_take() || spins.any(|()| try_take()) || kernel::wait_until(limit, try_take);
        is_taken.then_some(seen)
    }

    /// Returns what the lock must hold again afterwards.
    #[cold]
    fn wait_and_take(&self, me: usize) -> usize {
        let is_free = |seen| seen == 0 || seen == me | FROZEN || is_stealable(seen, Duration::ZERO);
        self.take(me, Duration::MAX, is_free).unwrap_or(0)
    }

    fn freeze_if(&self, limit: Duration, is_free: impl Fn(usize) -> bool) -> Option<usize> {
        let me = thread_pointer();
        (self.0.load(Relaxed) & !FROZEN != me).then_some(())?;
        self.take(me | FROZEN, limit, is_free)
    }

    /// Keeps other threads out for a fork, while this one can still come and go. Fails after
    /// `limit`, or at once if a signal interrupted this thread inside the lock.
    pub fn freeze(&self, limit: Duration) -> bool {
        self.freeze_if(limit, |seen| seen == 0).is_some()
    }

    /// The same for a check, which also steals from a fork that is held up: that may be waiting
    /// for a lock of malloc's, inside which a signal has interrupted this thread.
    pub fn freeze_for_check(&'static self, limit: Duration) -> Option<Frozen> {
        let is_free = |seen| seen == 0 || is_stealable(seen, EXTRA_TIMEOUT_FOR_CHECKS);
        let afterwards = self.freeze_if(limit, is_free)?;
        Some(Frozen {
            lock: self,
            afterwards,
        })
    }

    /// Undoes a successful [`Self::freeze`], and otherwise does nothing.
    fn thaw(&self) {
        if self.is_frozen_by_me() {
            self.0.store(0, Release);
        }
    }

    pub fn is_frozen_by_me(&self) -> bool {
        self.0.load(Relaxed) == thread_pointer() | FROZEN
    }
}

/// A lock that a check has frozen, until this is dropped.
pub struct Frozen {
    lock: &'static RawLock,
    afterwards: usize,
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.lock.0.store(self.afterwards, Release);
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

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        tls::LOCKS.set(tls::LOCKS.get() + 1);
        let me = thread_pointer();
        let taken = self.raw.0.compare_exchange(0, me, Acquire, Relaxed);
        let afterwards = taken.unwrap_or_else(|_| self.raw.wait_and_take(me));
        Guard {
            lock: self,
            afterwards,
        }
    }

    /// For a forked child. The old value is not dropped, which would copy the pages that it lies in.
    pub fn abandon(&self, new: T) {
        std::mem::forget(std::mem::replace(&mut *self.lock(), new));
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
    #[inline]
    fn drop(&mut self) {
        self.lock.raw.0.store(self.afterwards, Release);
        tls::LOCKS.set(tls::LOCKS.get() - 1);
    }
}
