//! The size of each heap, and the counts of allocations and releases. May run anywhere.

use leakshim_schema::{Amount, Space};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

/// A number that any thread may change. While there is only one, it does so without locking the bus.
#[derive(Default)]
pub(super) struct Counter(AtomicI64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Returns the earlier value.
    #[inline(always)]
    pub fn add<const IS_SHARED: bool>(&self, amount: i64) -> i64 {
        if IS_SHARED {
            return self.0.fetch_add(amount, Relaxed);
        }
        let before = self.get();
        self.set(before.wrapping_add(amount));
        before
    }
}

/// The size of one space's heap, in bytes or in handles.
#[repr(align(64))]
pub(super) struct Level {
    pub now: Counter,
    pub peak: Counter,
    pub peak_allocs: Counter,
    /// Counts the peaks. A site that has not changed since the last still has its share of it.
    pub peak_number: AtomicU32,
}

pub(super) static LEVELS: [Level; Space::ALL.len()] = [const {
    Level {
        now: Counter::new(),
        peak: Counter::new(),
        peak_allocs: Counter::new(),
        peak_number: AtomicU32::new(0),
    }
}; Space::ALL.len()];

pub(super) static ALLOCS: Counter = Counter::new();
pub(super) static RELEASES: Counter = Counter::new();
/// There was no address space left for some site's figures or history.
pub static ARE_PARTIAL: AtomicBool = AtomicBool::new(false);

/// One number for a site's size, which rises with a handle or an empty block too.
#[inline(always)]
pub fn weight(amount: Amount) -> u64 {
    amount.bytes.wrapping_add(amount.blocks)
}

/// Live bytes, or handles. With several threads it may be off by a thousandth of the peak for each.
#[inline]
pub fn total(space: Space) -> u64 {
    LEVELS[space as usize].now.get().max(0) as u64
}

#[inline]
pub fn allocs() -> u64 {
    ALLOCS.get() as u64
}

#[inline]
pub fn releases() -> u64 {
    RELEASES.get() as u64
}

/// How many allocations there had been at the peak, if the space has been used.
pub fn peak_allocs(space: Space) -> Option<u64> {
    let level = &LEVELS[space as usize];
    (level.peak.get() > 0).then(|| level.peak_allocs.get() as u64)
}
