//! The past of each site that has had more than one block, in a fixed space. May run anywhere.
//!
//! A site's life is cut into windows, and each keeps the least that was live during it: its floor.
//! Whatever comes and goes leaves the floors level. When the windows run out, pairs are merged.
//!
//! Threads update a history without waiting for each other. A lost update leaves one floor a little
//! high or one rise uncounted, and no verdict rests on a single one.

use super::stamp::{SharedStamp, Stamp};
use super::totals::{self, ARE_PARTIAL, weight};
use crate::sys::sparse::{Lazy, Zeroed};
use leakshim_schema::Amount;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

const WINDOWS: usize = 16;
const CHUNK: usize = 1 << 10;
const CHUNKS: usize = 1 << 8;

#[repr(C, align(64))]
struct History {
    window_end: AtomicU64,
    floor: AtomicU64,
    high: AtomicU64,
    previous_high: AtomicU64,
    rises: AtomicU64,
    last_rise: AtomicU64,
    previous_rise: AtomicU64,
    start: AtomicU64,
    last_rise_stamp: SharedStamp,
    start_stamp: SharedStamp,
    start_amount: [AtomicU64; 2],
    start_releases: AtomicU32,
    last_rise_releases: AtomicU32,
    is_turning: AtomicBool,
    past_windows: AtomicU32,
    past_floors: [AtomicU64; WINDOWS],
}

// SAFETY: every field is an atomic number or flag.
unsafe impl Zeroed for History {}

static HISTORIES: [Lazy<History, CHUNK>; CHUNKS] = [const { Lazy::new() }; CHUNKS];
static COUNT: AtomicU32 = AtomicU32::new(0);

/// Zero, or a history's index plus one.
pub(super) struct HistoryId(AtomicU32);

impl HistoryId {
    #[inline(always)]
    fn get(&self) -> Option<&'static History> {
        let index = self.0.load(Acquire).checked_sub(1)? as usize;
        Some(&HISTORIES[index / CHUNK % CHUNKS].get()?[index % CHUNK])
    }

    #[cold]
    fn begin(&self, amount: Amount) -> Option<&'static History> {
        let take = |count| ((count as usize) < CHUNKS * CHUNK).then_some(count + 1);
        let index = COUNT.fetch_update(Relaxed, Relaxed, take).ok()? as usize;
        let history = &HISTORIES[index / CHUNK].get_or_map()?[index % CHUNK];
        let now = totals::allocs();
        for (field, value) in [
            (&history.start, now),
            (&history.last_rise, now),
            (&history.window_end, now + 1),
            (&history.floor, weight(amount)),
            (&history.high, weight(amount)),
            (&history.start_amount[0], amount.bytes),
            (&history.start_amount[1], amount.blocks),
        ] {
            field.store(value, Relaxed);
        }
        history.start_stamp.set(Stamp::recent());
        history.start_releases.store(totals::releases(), Relaxed);
        self.0.store(index as u32 + 1, Release);
        Some(history)
    }
}

/// An allocation has added `gain` to the weight of a site, which had been `before`.
#[inline(always)]
pub(super) fn follow(id: &HistoryId, before: Amount, gain: i64) {
    let history = match id.get() {
        Some(history) => history,
        None if before.blocks == 0 => return,
        None => match id.begin(before) {
            Some(history) => history,
            None => return ARE_PARTIAL.store(true, Relaxed),
        },
    };
    // Only an allocation makes a site larger, so it is always smallest just before one.
    let (low, now) = (weight(before), totals::allocs());
    if low < history.floor.load(Relaxed) {
        history.floor.store(low, Relaxed);
    }
    if now >= history.window_end.load(Relaxed) {
        history.turn(now, low);
    }
    let height = low.wrapping_add_signed(gain);
    if height > history.high.load(Relaxed) {
        history.rise(now, height);
    }
}

/// The finished windows, and the floor of the present one.
struct Windows {
    floors: [u64; WINDOWS],
    count: usize,
    length: u64,
    floor: u64,
}

impl Windows {
    /// Goes on to the window that has `age` in it. Those in between saw no allocation.
    fn advance(&mut self, age: u64, level: u64) {
        while age >= (self.count as u64 + 1) * self.length {
            self.floors[self.count] = std::mem::replace(&mut self.floor, level);
            self.count += 1;
            if self.count == WINDOWS {
                self.count /= 2;
                self.length *= 2;
                for index in 0..self.count {
                    self.floors[index] = self.floors[2 * index].min(self.floors[2 * index + 1]);
                }
            }
        }
    }
}

impl History {
    fn windows(&self) -> Windows {
        let count = self.past_windows.load(Relaxed) as usize % WINDOWS;
        let span = self
            .window_end
            .load(Relaxed)
            .saturating_sub(self.start.load(Relaxed));
        Windows {
            floors: self.past_floors.each_ref().map(|floor| floor.load(Relaxed)),
            count,
            length: (span / (count as u64 + 1)).max(1),
            floor: self.floor.load(Relaxed),
        }
    }

    #[cold]
    fn turn(&self, now: u64, level: u64) {
        if self.is_turning.swap(true, Acquire) {
            return;
        }
        let (mut windows, start) = (self.windows(), self.start.load(Relaxed));
        windows.advance(now.saturating_sub(start), level);
        for (stored, floor) in self.past_floors.iter().zip(windows.floors) {
            stored.store(floor, Relaxed);
        }
        self.floor.store(windows.floor, Relaxed);
        self.past_windows.store(windows.count as u32, Relaxed);
        let end = start + (windows.count as u64 + 1) * windows.length;
        self.window_end.store(end, Relaxed);
        self.is_turning.store(false, Release);
    }

    #[inline]
    fn rise(&self, now: u64, height: u64) {
        let replace = |field: &AtomicU64, earlier: &AtomicU64, value| {
            earlier.store(field.load(Relaxed), Relaxed);
            field.store(value, Relaxed);
        };
        replace(&self.high, &self.previous_high, height);
        replace(&self.last_rise, &self.previous_rise, now);
        let rises = self.rises.load(Relaxed) + 1;
        self.rises.store(rises, Relaxed);
        // A site that has risen very often is placed well enough by every sixteenth time.
        if rises < 1 << 10 || rises.is_multiple_of(16) {
            self.last_rise_stamp.set(Stamp::recent());
            self.last_rise_releases.store(totals::releases(), Relaxed);
        }
    }
}

/// A site's history up to the present. Sizes are weights, and times are counts of allocations.
pub struct Past {
    /// From `start` on, the present window's last.
    pub floors: Vec<u64>,
    /// The length of each floor's window.
    pub window: u64,
    pub start: u64,
    pub start_stamp: Stamp,
    pub start_amount: Amount,
    /// What [`totals::releases`] gave at `start`.
    pub start_releases: u32,
    /// How often the site has reached a new high.
    pub rises: u64,
    /// The time and the height of the last rise but one, and of the last.
    pub last_rises: [(u64, u64); 2],
    pub last_rise_stamp: Stamp,
    pub last_rise_releases: u32,
}

/// With `now` for what the site has at present. Uses the private heap.
pub(super) fn past(id: &HistoryId, now: Amount) -> Option<Past> {
    let history = id.get()?;
    let read = |field: &AtomicU64| field.load(Relaxed);
    let (mut windows, start) = (history.windows(), read(&history.start));
    let level = weight(now);
    windows.floor = windows.floor.min(level);
    windows.advance(totals::allocs().saturating_sub(start), level);
    let [bytes, blocks] = history.start_amount.each_ref().map(read);
    Some(Past {
        floors: [&windows.floors[..windows.count], &[windows.floor]].concat(),
        window: windows.length,
        start,
        start_stamp: history.start_stamp.get(),
        start_amount: Amount { bytes, blocks },
        start_releases: history.start_releases.load(Relaxed),
        rises: read(&history.rises),
        last_rises: [
            (read(&history.previous_rise), read(&history.previous_high)),
            (read(&history.last_rise), read(&history.high)),
        ],
        last_rise_stamp: history.last_rise_stamp.get(),
        last_rise_releases: history.last_rise_releases.load(Relaxed),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_window_keeps_the_least_that_was_live_in_it(levels in vec(0..1000_u64, 1..400)) {
            let mut windows = Windows { floors: [0; WINDOWS], count: 0, length: 1, floor: levels[0] };
            for (&level, age) in levels.iter().zip(0..) {
                windows.advance(age, level);
                windows.floor = windows.floor.min(level);
            }
            let expected = levels.chunks(windows.length as usize).map(|window| *window.iter().min().unwrap());
            let found = [&windows.floors[..windows.count], &[windows.floor]].concat();
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
