//! Samples of the heaps, evenly spaced however long the program runs. May run inside malloc.

use super::sites::TopSites;
use super::{clock, totals};
use crate::sys::lock::{self, Lock, RawLock};
use leakshim_schema::Moment;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const MOST_SAMPLES: usize = 100;

pub type Sample = (Moment, TopSites);

struct Timeline {
    samples: [Sample; MOST_SAMPLES],
    length: usize,
    /// How often every other sample has been dropped.
    thinnings: u32,
}

static TIMELINE: Lock<Timeline> = Lock::new(Timeline {
    samples: [(
        Moment {
            allocs: 0,
            micros: 0,
        },
        TopSites::EMPTY,
    ); MOST_SAMPLES],
    length: 0,
    thinnings: 0,
});
static DUE_AT: AtomicU64 = AtomicU64::new(u64::MAX);

pub(super) fn start() {
    DUE_AT.store(0, Relaxed);
}

pub fn lock() -> &'static RawLock {
    TIMELINE.raw()
}

#[inline(always)]
pub(super) fn is_due(allocs: u64) -> bool {
    allocs >= DUE_AT.load(Relaxed)
}

pub fn now() -> Moment {
    Moment {
        allocs: totals::allocs(),
        micros: clock::elapsed(),
    }
}

#[cold]
pub(super) fn sample() {
    if !lock::may_lock() {
        return;
    }
    let timeline = &mut *TIMELINE.lock();
    if !is_due(totals::allocs()) {
        return;
    }
    if timeline.length == MOST_SAMPLES {
        timeline.length /= 2;
        timeline.thinnings += 1;
        for index in 0..timeline.length {
            timeline.samples.copy_within(2 * index..=2 * index, index);
        }
    }
    let (moment, top_sites) = &mut timeline.samples[timeline.length];
    (*moment, *top_sites) = (now(), TopSites::EMPTY);
    // Other threads need not wait while the sites are added up.
    DUE_AT.store(moment.allocs + (1 << timeline.thinnings), Relaxed);
    top_sites.take(None);
    timeline.length += 1;
}

/// For a check. Empty if it could not freeze the list.
pub fn samples() -> Vec<Sample> {
    let copy = |timeline: &Timeline| timeline.samples[..timeline.length].to_vec();
    TIMELINE
        .frozen()
        .map(|timeline| copy(&timeline))
        .unwrap_or_default()
}
