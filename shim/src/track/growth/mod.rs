//! Keeps count of what is live, by site and over time. Runs inside malloc, and in a signal handler
//! that interrupted it. An allocation takes no lock unless a sample is due.
//!
//! Time is the number of allocations so far, which is the same on every run of a program and stands
//! still while it idles.

pub mod history;
pub mod pressure;
pub mod sites;
pub mod stamp;
pub mod timeline;

use super::thread::{self, Gauge, Thread};
use super::watch::{self, Allocation, Call, Space, Watcher};
use crate::sys::chain::Link;
use crate::unwind::StackId;
use leakshim_schema::PressureEvent;
use sites::Site;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

/// A number that any thread may change. While there is only one, it does so without locking the bus.
#[derive(Default)]
struct Counter(AtomicI64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    #[inline(always)]
    fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Returns the earlier value.
    #[inline(always)]
    fn add<const IS_SHARED: bool>(&self, amount: i64) -> i64 {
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
struct Level {
    now: Counter,
    peak: Counter,
    peak_allocs: Counter,
    /// Counts the peaks. A site that has not changed since the last still has its share of it.
    peak_number: AtomicU32,
}

static LEVELS: [Level; Space::ALL.len()] = [const {
    Level {
        now: Counter::new(),
        peak: Counter::new(),
        peak_allocs: Counter::new(),
        peak_number: AtomicU32::new(0),
    }
}; Space::ALL.len()];

static ALLOCS: Counter = Counter::new();
static RELEASES: Counter = Counter::new();
static KEEPS_TIMELINE: AtomicBool = AtomicBool::new(false);

/// Without a timeline, only the present is kept.
pub fn start(keeps_timeline: bool) {
    static LINK: Link<&dyn Watcher> = Link::new(&Ledger);
    stamp::start();
    KEEPS_TIMELINE.store(keeps_timeline, Relaxed);
    watch::add(&LINK);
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

/// Of all sites. The count wraps around.
#[inline]
pub fn releases() -> u32 {
    RELEASES.get() as u32
}

/// How many allocations there had been at the peak, if the space has been used.
pub fn peak_allocs(space: Space) -> Option<u64> {
    let level = &LEVELS[space as usize];
    (level.peak.get() > 0).then(|| level.peak_allocs.get() as u64)
}

/// What a thread has yet to add to the totals, which would otherwise be fought over.
#[derive(Default)]
pub struct Unposted {
    allocs: Gauge,
    releases: Gauge,
    host_bytes: Gauge,
}

impl Unposted {
    /// Returns the allocations, the releases and the change of level that are due to be posted.
    #[inline(always)]
    fn defer(&self, [allocs, releases, bytes]: [i64; 3]) -> Option<[i64; 3]> {
        let gauges = [&self.allocs, &self.releases, &self.host_bytes];
        for (gauge, amount) in gauges.into_iter().zip([allocs, releases, bytes]) {
            gauge.add(amount as usize);
        }
        let owed @ [allocs, releases, bytes] = gauges.map(|gauge| gauge.get() as i64);
        let batch = (ALLOCS.get() >> 12).min(256);
        let slack = LEVELS[Space::Host as usize].peak.get() >> 10;
        (allocs + releases > batch || bytes.abs() > slack).then(|| {
            gauges.into_iter().for_each(|gauge| gauge.set(0));
            owed
        })
    }
}

/// Enters a change of one site's bytes and blocks, which was made by `allocs` allocations.
#[inline(always)]
fn enter<const IS_SHARED: bool>(block: &Allocation, bytes: i64, blocks: i64, allocs: i64) {
    let level = &LEVELS[block.space as usize];
    if let Some(site) = Site::of(block.space, block.stack) {
        let before = site.change::<IS_SHARED>(level.peak_number.load(Relaxed), bytes, blocks);
        if allocs != 0 && KEEPS_TIMELINE.load(Relaxed) {
            history::follow(site, before, bytes + blocks);
        }
    }
    let change = if block.space == Space::Handles {
        blocks
    } else {
        bytes
    };
    let mut due = Some([allocs, i64::from(blocks < 0), change]);
    if IS_SHARED
        && block.space == Space::Host
        && let Some(thread) = Thread::current()
    {
        due = due.and_then(|due| thread.unposted.defer(due));
    }
    let Some([allocs, releases, change]) = due else {
        return;
    };
    if releases != 0 {
        RELEASES.add::<IS_SHARED>(releases);
    }
    let height = level.now.add::<IS_SHARED>(change) + change;
    if allocs != 0 {
        let now = ALLOCS.add::<IS_SHARED>(allocs) + allocs;
        if height > level.peak.get() {
            level.peak.set(height);
            level.peak_allocs.set(now);
            let number = level.peak_number.load(Relaxed);
            level.peak_number.store(number.wrapping_add(1), Relaxed);
        }
        if timeline::is_due(now as u64) && KEEPS_TIMELINE.load(Relaxed) {
            timeline::sample();
        }
    }
}

#[inline(always)]
fn enter_change(block: &Allocation, bytes: i64, blocks: i64, allocs: i64) {
    if thread::are_several() {
        enter::<true>(block, bytes, blocks, allocs);
    } else {
        enter::<false>(block, bytes, blocks, allocs);
    }
}

struct Ledger;

impl Watcher for Ledger {
    fn allocated(&self, new: &Allocation) {
        enter_change(new, new.size as i64, 1, 1);
    }

    fn releasing(&self, old: &Allocation, _: Option<Call>) {
        enter_change(old, -(old.size as i64), -1, 0);
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        if old.stack == new.stack {
            // As two changes, a buffer that only grows would seem to be emptied each time.
            enter_change(new, new.size as i64 - old.size as i64, 0, 1);
        } else {
            self.releasing(old, None);
            self.allocated(new);
        }
    }

    fn failed(&self, space: Space, size: usize, stack: StackId) {
        let event = match size as isize {
            ..0 => PressureEvent::NegativeSize,
            _ => PressureEvent::Failed,
        };
        pressure::note(event, space, size, stack);
    }
}
