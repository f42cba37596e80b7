//! Reads the clocks, cheaply and to within a millisecond. May run anywhere.

use super::totals;
use crate::sys::arch::cycles;
use crate::sys::kernel;
use leakshim_schema::Clocks;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// [`Clocks`] that threads share. Its parts may come from two moments.
pub(super) struct SharedClocks {
    pub allocs: AtomicU64,
    pub releases: AtomicU64,
    micros: AtomicU64,
    user_micros: AtomicU64,
}

impl SharedClocks {
    pub const fn new() -> Self {
        Self {
            allocs: AtomicU64::new(0),
            releases: AtomicU64::new(0),
            micros: AtomicU64::new(0),
            user_micros: AtomicU64::new(0),
        }
    }

    pub fn get(&self) -> Clocks {
        Clocks {
            allocs: self.allocs.load(Relaxed),
            releases: self.releases.load(Relaxed),
            micros: self.micros.load(Relaxed),
            user_micros: self.user_micros.load(Relaxed),
        }
    }

    pub fn set(&self, clocks: Clocks) {
        self.allocs.store(clocks.allocs, Relaxed);
        self.releases.store(clocks.releases, Relaxed);
        self.micros.store(clocks.micros, Relaxed);
        self.user_micros.store(clocks.user_micros, Relaxed);
    }
}

static STARTED: AtomicU64 = AtomicU64::new(0);
static LATEST: SharedClocks = SharedClocks::new();
static LATEST_CYCLES: AtomicU64 = AtomicU64::new(0);

pub(super) fn start() {
    STARTED.store(micros(libc::CLOCK_MONOTONIC), Relaxed);
}

fn micros(clock: libc::clockid_t) -> u64 {
    kernel::clock(clock).as_micros() as u64
}

pub fn elapsed() -> u64 {
    micros(libc::CLOCK_MONOTONIC).saturating_sub(STARTED.load(Relaxed))
}

/// Of the process `pid`, which a check's own task is not; or with zero, of the caller's.
pub fn of_process(pid: i32) -> Clocks {
    // Time in the kernel is left out, since sleeping often or unmapping a large block takes much.
    const USER_TIME: libc::clockid_t = 1;
    Clocks {
        allocs: totals::allocs(),
        releases: totals::releases(),
        micros: elapsed(),
        user_micros: micros(!pid << 3 | USER_TIME),
    }
}

pub(super) fn refresh() -> Clocks {
    LATEST_CYCLES.store(cycles(), Relaxed);
    let now = of_process(0);
    LATEST.set(now);
    now
}

/// The counts are exact, and the times may be a little old.
#[inline]
pub(super) fn recent() -> Clocks {
    const STALE_AFTER: u64 = 1 << 20;
    if cycles().wrapping_sub(LATEST_CYCLES.load(Relaxed)) > STALE_AFTER {
        return refresh();
    }
    Clocks {
        allocs: totals::allocs(),
        releases: totals::releases(),
        ..LATEST.get()
    }
}
