//! Asks the program's garbage collector for memory. Never runs inside malloc: only the driver's
//! allocations and the API's own functions come here.

use crate::events::callbacks::{COLLECTOR, Callback, Role};
use crate::events::usage;
use crate::events::watchers::Space;
use crate::heap::host_usage;
use crate::runtimes;
use crate::sys::tls;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const FIRST_SOFT_MAX: usize = 300 << 20;

/// A thread is collecting on account of a soft maximum, so the others need not.
static IS_RELIEVING: AtomicBool = AtomicBool::new(false);
/// The host's and the device's.
static SOFT_MAXIMA: [AtomicUsize; 2] = [const { AtomicUsize::new(FIRST_SOFT_MAX) }; 2];

/// `leakshim_pressure`.
#[repr(C)]
struct Pressure {
    reason: i32,
    space: i32,
    wanted: usize,
    live: usize,
    soft_max: usize,
}

const ABOVE_SOFT_MAX: i32 = 1;
const ALLOCATION_FAILED: i32 = 2;

pub fn set(handler: Option<Callback>) {
    host_usage::forget_refusal();
    COLLECTOR.set(handler);
}

#[inline(always)]
pub fn is_on() -> bool {
    COLLECTOR.get().is_some()
}

/// Zero for a space that has none.
pub fn soft_max(space: Space) -> usize {
    SOFT_MAXIMA
        .get(space as usize)
        .map_or(0, |limit| limit.load(Relaxed))
}

/// Returns whether the space has one.
pub fn set_soft_max(space: Space, bytes: usize) -> bool {
    let limit = SOFT_MAXIMA.get(space as usize);
    limit.inspect(|limit| limit.store(bytes, Relaxed)).is_some()
}

/// The other callbacks may be running inside malloc. Freeing a buffer would break a capture.
fn may_run() -> bool {
    is_on()
        && tls::CALLBACKS.get() == 0
        && tls::IN_DRIVER.get() == 0
        && runtimes::may_free_buffers()
}

fn run(reason: i32, space: Space, wanted: usize) -> bool {
    let pressure = Pressure {
        reason,
        space: space as i32,
        wanted,
        live: usage::of(space).live(),
        soft_max: soft_max(space),
    };
    COLLECTOR.call(Role::Collector, &pressure).is_some()
}

/// Returns whether the handler ran, which makes another try worth while.
pub fn after_refusal(space: Space, size: usize) -> bool {
    let has_run = may_run() && run(ALLOCATION_FAILED, space, size);
    if has_run && space == Space::Host {
        host_usage::forget_refusal();
    }
    has_run
}

/// Does whatever is due, with `coming` bytes about to be added on the host. Returns whether the
/// handler ran.
pub fn poll(coming: usize) -> bool {
    if !may_run() {
        return false;
    }
    let was_refused = host_usage::was_refused() && after_refusal(Space::Host, 0);
    was_refused | relieve(Space::Host, coming) | relieve(Space::Device, 0)
}

fn relieve(space: Space, coming: usize) -> bool {
    let level = || usage::of(space).live().saturating_add(coming);
    // Never waits: the thread that is collecting may need a lock that this one holds.
    if level() <= soft_max(space) || IS_RELIEVING.swap(true, Acquire) {
        return false;
    }
    let has_run = run(ABOVE_SOFT_MAX, space, coming);
    let limit = soft_max(space) as u128;
    if has_run && level() as u128 * 5 > limit * 4 {
        let raised = (limit * 7 / 5).max(limit + 1);
        set_soft_max(space, raised.try_into().unwrap_or(usize::MAX));
    }
    IS_RELIEVING.store(false, Release);
    has_run
}

/// In a forked child.
pub fn forget_other_threads() {
    IS_RELIEVING.store(false, Relaxed);
}
