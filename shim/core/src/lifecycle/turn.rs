//! Lets one thread at a time make a check. May run anywhere, and needs very little stack.

use crate::scan::stop::Parking;
use crate::sys::arch::thread_pointer;
use crate::sys::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use crate::sys::{kernel, signal};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

/// The thread that is making the last check, or that has made it.
static ENDER: AtomicUsize = AtomicUsize::new(0);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
/// Some thread is making a check. The last check leaves this set.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static SNAPSHOTS: AtomicU32 = AtomicU32::new(0);

/// In a forked child, which gets checks of its own.
pub fn reset() {
    ENDER.store(0, Relaxed);
    HAS_ENDED.store(false, Relaxed);
    IS_TAKEN.store(false, Relaxed);
    SNAPSHOTS.store(0, Relaxed);
}

pub fn has_ended() -> bool {
    HAS_ENDED.load(Acquire)
}

/// Runs `check` if this is the first thread to end the process. Signals must be blocked.
pub fn take_last(check: impl FnOnce()) {
    match ENDER.compare_exchange(0, thread_pointer(), AcqRel, Acquire) {
        Ok(_) => {
            take_turn(|| false);
            check();
            HAS_ENDED.store(true, Release);
        }
        Err(ender) if ender != thread_pointer() => yield_to_first_ending(),
        Err(_) => {}
    }
}

/// Runs `check` when it is this thread's turn, unless the process is ending. It leaves signals blocked.
pub fn take<T>(check: impl FnOnce() -> T) -> Option<T> {
    take_turn(|| ENDER.load(Acquire) != 0).then(|| {
        let outcome = check();
        IS_TAKEN.store(false, Release);
        outcome
    })
}

pub fn next_snapshot_number() -> u32 {
    SNAPSHOTS.fetch_add(1, Relaxed) + 1
}

/// Without the shim, the thread that came first would have ended the process by now, with its
/// own status.
fn yield_to_first_ending() {
    signal::set_mask(!Parking::SIGNALS);
    kernel::wait_until(Duration::MAX, || HAS_ENDED.load(Acquire));
    kernel::wait_until(Duration::from_secs(1), || false);
}

/// Waits for any other thread's check, which can stop this thread meanwhile. Fails on `gives_up`.
fn take_turn(gives_up: impl Fn() -> bool) -> bool {
    let mut is_mine = false;
    kernel::wait_until(Duration::MAX, || {
        signal::set_mask(u64::MAX);
        if gives_up() {
            return true;
        }
        let taken = IS_TAKEN.compare_exchange(false, true, Acquire, Relaxed);
        is_mine = taken.is_ok();
        if !is_mine {
            signal::set_mask(!Parking::SIGNALS);
        }
        is_mine
    });
    is_mine
}
