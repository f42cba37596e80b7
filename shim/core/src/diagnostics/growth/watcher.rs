//! Enters each allocation and release into the figures. Runs inside malloc, and in a signal handler
//! that interrupted it. An allocation takes no lock unless a sample is due.

use super::sites::Counters;
use super::totals::{ALLOCS, LEVELS, RELEASES};
use super::{history, pressure, stamp, timeline};
use crate::events::watchers::{self, Allocation, Call, Space, Watcher};
use crate::sys::append_list::Link;
use crate::threads::thread::{self, Thread};
use crate::unwind::SiteId;
use leakshim_schema::PressureEvent;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static KEEPS_TIMELINE: AtomicBool = AtomicBool::new(false);

/// Without a timeline, only the present is kept.
pub fn start(keeps_timeline: bool) {
    static LINK: Link<&dyn Watcher> = Link::new(&Growth);
    stamp::start();
    KEEPS_TIMELINE.store(keeps_timeline, Relaxed);
    watchers::add(&LINK);
}

/// Threads would fight over the totals, so each adds to them in batches. Returns the allocations, the
/// releases and the change of level that are due to be added now.
#[inline(always)]
fn defer(thread: &Thread, [allocs, releases, bytes]: [i64; 3]) -> Option<[i64; 3]> {
    let gauges = thread.pending_totals.each_ref();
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

/// Enters a change of one site's bytes and blocks, which was made by `allocs` allocations.
#[inline(always)]
fn enter<const IS_SHARED: bool>(block: &Allocation, bytes: i64, blocks: i64, allocs: i64) {
    let level = &LEVELS[block.space as usize];
    if let Some(counters) = Counters::of(block.space, block.site) {
        let before = counters.change::<IS_SHARED>(level.peak_number.load(Relaxed), bytes, blocks);
        if allocs != 0 && KEEPS_TIMELINE.load(Relaxed) {
            history::follow(&counters.history, before, bytes + blocks);
        }
    }
    let change = if block.space.has_bytes() {
        bytes
    } else {
        blocks
    };
    let mut due = Some([allocs, i64::from(blocks < 0), change]);
    if IS_SHARED
        && block.space == Space::Host
        && let Some(thread) = Thread::current()
    {
        due = due.and_then(|due| defer(thread, due));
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

struct Growth;

impl Watcher for Growth {
    fn allocated(&self, new: &Allocation) {
        enter_change(new, new.size as i64, 1, 1);
    }

    fn releasing(&self, old: &Allocation, _: Option<Call>) {
        enter_change(old, -(old.size as i64), -1, 0);
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        if old.site.unscoped() == new.site.unscoped() {
            // As two changes, a buffer that only grows would seem to be emptied each time.
            enter_change(new, new.size as i64 - old.size as i64, 0, 1);
        } else {
            self.releasing(old, None);
            self.allocated(new);
        }
    }

    fn failed(&self, space: Space, size: usize, site: SiteId) {
        let event = match size as isize {
            ..0 => PressureEvent::NegativeSize,
            _ => PressureEvent::Failed,
        };
        pressure::note(event, space, size, site);
    }
}
