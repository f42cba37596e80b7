//! The time, cheaply and to within some microseconds. May run anywhere.

use crate::sys::arch::cycles;
use crate::sys::kernel;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// In microseconds.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// Since the shim started.
    pub elapsed: u64,
    /// Processor time, of all threads together.
    pub worked: u64,
}

/// A [`Stamp`] that threads share. Its halves may come from two moments.
pub(super) struct SharedStamp([AtomicU64; 2]);

impl SharedStamp {
    pub fn get(&self) -> Stamp {
        let [elapsed, worked] = self.0.each_ref().map(|half| half.load(Relaxed));
        Stamp { elapsed, worked }
    }

    pub fn set(&self, stamp: Stamp) {
        self.0[0].store(stamp.elapsed, Relaxed);
        self.0[1].store(stamp.worked, Relaxed);
    }
}

static STARTED: AtomicU64 = AtomicU64::new(0);
static LATEST: SharedStamp = SharedStamp([const { AtomicU64::new(0) }; 2]);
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

impl Stamp {
    /// Of the process `pid`, which a check's own task is not; or with zero, of the caller's.
    pub fn of_process(pid: i32) -> Self {
        const SCHEDULER_CLOCK: libc::clockid_t = 2;
        Self {
            elapsed: elapsed(),
            worked: micros(!pid << 3 | SCHEDULER_CLOCK),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            worked: self.worked.saturating_sub(earlier.worked),
        }
    }

    #[inline]
    pub(super) fn recent() -> Self {
        const STALE_AFTER: u64 = 1 << 18;
        let now = cycles();
        if now.wrapping_sub(LATEST_CYCLES.load(Relaxed)) > STALE_AFTER {
            LATEST_CYCLES.store(now, Relaxed);
            LATEST.set(Self::of_process(0));
        }
        LATEST.get()
    }
}
