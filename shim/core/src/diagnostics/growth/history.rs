//! The past of one site: its steps, and its size over time. May run anywhere.
//!
//! A *step* is an allocation that takes the site to a new high. Sizes are
//! [weights](super::totals::weight). Threads update a history without waiting for each other. A lost
//! update leaves one floor a little high or one step uncounted, and no verdict rests on a single one.

use super::clock::{self, SharedClocks};
use super::totals::{self, weight};
use super::windows::Windows;
use leakshim_schema::{Amount, Clocks, Course};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// In a run of some length, a block that is freed this soon is not worth a window.
const SHORT_LIFE: u64 = 16;
const LONG_RUN: u64 = 4096;

/// How often every history has been told to begin anew, and when that last was.
static GENERATION: AtomicU32 = AtomicU32::new(1);
pub(super) static RESTARTED: SharedClocks = SharedClocks::new();

/// Each history begins anew when its present window ends.
pub(super) fn restart_all() {
    RESTARTED.set(clock::refresh());
    GENERATION.fetch_add(1, Relaxed);
}

/// The part that every allocation and release reads.
pub(super) struct Bounds {
    window_end: AtomicU64,
    floor: AtomicU64,
    high: AtomicU64,
    /// A release that leaves less than this may be the start of the site's end.
    alarm: AtomicU64,
}

impl Bounds {
    /// Whether [`History::allocated`] must hear of it.
    #[inline(always)]
    pub fn is_passed_by_allocation(&self, now: u64, level: u64) -> bool {
        now >= self.window_end.load(Relaxed) || level > self.high.load(Relaxed)
    }

    /// Whether [`History::released`] must hear of it.
    #[inline(always)]
    pub fn is_passed_by_release(&self, now: u64, level: u64) -> bool {
        let is_passed = now >= self.window_end.load(Relaxed) || level < self.alarm.load(Relaxed);
        if !is_passed {
            self.lower_floor(level);
        }
        is_passed
    }

    #[inline(always)]
    pub fn lower_floor(&self, level: u64) {
        if level < self.floor.load(Relaxed) {
            self.floor.store(level, Relaxed);
        }
    }

    pub fn end_window(&self) {
        self.window_end.store(0, Relaxed);
    }

    /// For a run that keeps no histories.
    pub fn lift(&self) {
        self.window_end.store(u64::MAX, Relaxed);
        self.high.store(u64::MAX, Relaxed);
    }
}

pub(super) struct Details {
    steps: AtomicU64,
    blocks_at_high: AtomicU64,
    /// The time and the height of the last step but one.
    previous_step: [AtomicU64; 2],
    last_step: SharedClocks,
    first_step: SharedClocks,
    base: [AtomicU64; 2],
    window_start: AtomicU64,
    window_length: AtomicU64,
    windows: Windows,
    generation: AtomicU32,
    is_turning: AtomicBool,
    has_released: AtomicBool,
}

#[derive(Clone, Copy)]
pub(super) struct History<'a>(pub &'a Bounds, pub &'a Details);

/// A release that took a site below what it has lately had.
pub(super) struct Fall {
    /// The site had never given anything back.
    pub is_first: bool,
}

impl History<'_> {
    fn is_current(self) -> bool {
        self.1.generation.load(Relaxed) == GENERATION.load(Relaxed)
    }

    #[cold]
    fn begin(self, base: Amount) {
        let Self(bounds, details) = self;
        details.generation.store(GENERATION.load(Relaxed), Relaxed);
        details.windows.clear();
        details.has_released.store(false, Relaxed);
        for (field, value) in [
            (&details.steps, 0),
            (&details.base[0], base.bytes),
            (&details.base[1], base.blocks),
            (&details.blocks_at_high, base.blocks),
            (&details.window_start, RESTARTED.allocs.load(Relaxed)),
            (&details.window_length, 1),
            (&bounds.window_end, 0),
            (&bounds.floor, weight(base)),
            (&bounds.high, weight(base)),
        ] {
            field.store(value, Relaxed);
        }
    }

    /// Returns whether it was a step.
    #[inline]
    pub fn allocated(self, now: u64, before: Amount, after: Amount) -> bool {
        if !self.is_current() {
            self.begin(before);
        }
        if now >= self.0.window_end.load(Relaxed) {
            self.turn(now, weight(before), weight(after));
        }
        let is_step = weight(after) > self.0.high.load(Relaxed);
        if is_step {
            self.step(now, after);
        }
        is_step
    }

    pub fn released(self, now: u64, before: Amount, after: Amount) -> Option<Fall> {
        if !self.is_current() {
            self.begin(before);
        }
        let has_fallen = weight(after) < self.0.alarm.load(Relaxed);
        // The fall gets a window of its own, so that it does not erase the climb before it.
        if now >= self.0.window_end.load(Relaxed) || has_fallen && self.is_climbing(now) {
            self.turn(now, weight(before), weight(after));
        }
        self.0.lower_floor(weight(after));
        has_fallen.then(|| {
            self.0.alarm.store(0, Relaxed);
            let is_first = !self.1.has_released.swap(true, Relaxed);
            Fall { is_first }
        })
    }

    /// Closes the present window, and opens one at an event that changed the site's level.
    #[cold]
    fn turn(self, now: u64, before: u64, after: u64) {
        let Self(bounds, details) = self;
        if details.is_turning.swap(true, Acquire) {
            return;
        }
        let (start, floor) = (
            details.window_start.load(Relaxed),
            bounds.floor.load(Relaxed),
        );
        let mut length = details.window_length.load(Relaxed);
        let is_passing = after == 0 && now >= LONG_RUN && now.saturating_sub(start) <= SHORT_LIFE;
        if details.windows.is_empty() && (before == 0 || is_passing) {
            // Most sites never keep anything, and so need no room for windows.
            length = length.max(self.age(now) / 16);
        } else {
            length = details.windows.push([start, floor, before], length);
        }
        details.window_start.store(now, Relaxed);
        details.window_length.store(length, Relaxed);
        bounds.floor.store(after, Relaxed);
        bounds.window_end.store(now.saturating_add(length), Relaxed);
        if bounds.alarm.load(Relaxed) != u64::MAX {
            bounds.alarm.store(floor.min(before), Relaxed);
        }
        details.is_turning.store(false, Release);
    }

    #[inline]
    fn step(self, now: u64, amount: Amount) {
        let Self(bounds, details) = self;
        let [time, height] = &details.previous_step;
        time.store(details.last_step.allocs.load(Relaxed), Relaxed);
        height.store(bounds.high.load(Relaxed), Relaxed);
        bounds.high.store(weight(amount), Relaxed);
        details.blocks_at_high.store(amount.blocks, Relaxed);
        let steps = details.steps.load(Relaxed) + 1;
        details.steps.store(steps, Relaxed);
        // A site that has risen very often is timed well enough by every sixteenth step.
        if steps < 1 << 10 || steps.is_multiple_of(16) {
            details.last_step.set(clock::recent());
            if steps == 1 {
                details.first_step.set(details.last_step.get());
            }
        }
        details.last_step.allocs.store(now, Relaxed);
        details
            .last_step
            .releases
            .store(totals::releases(), Relaxed);
        if amount.blocks == 1 || !details.has_released.load(Relaxed) {
            bounds.alarm.store(u64::MAX, Relaxed);
        }
    }

    /// Since its first step.
    pub fn age(self, now: u64) -> u64 {
        match self.1.steps.load(Relaxed) {
            0 => 0,
            _ => now.saturating_sub(self.1.first_step.allocs.load(Relaxed)),
        }
    }

    /// Since its last step.
    pub fn rest(self, now: u64) -> u64 {
        now.saturating_sub(self.1.last_step.allocs.load(Relaxed))
    }

    /// A rough and generous form of the rules by which `report-cli` judges.
    pub fn is_climbing(self, now: u64) -> bool {
        let pause = now.saturating_sub(self.1.previous_step[0].load(Relaxed));
        let pause = pause.saturating_sub(self.rest(now));
        self.1.steps.load(Relaxed) >= 6 && self.rest(now) <= self.age(now) / 4 + pause * 5 / 2
    }

    /// Carries on the history of a site whose only block has been replaced by this site's only block.
    pub fn succeed(self, earlier: Self, now: u64, [replaced, level]: [u64; 2]) {
        let (Self(bounds, details), old) = (self, earlier.1);
        if !earlier.is_current() || old.is_turning.swap(true, Acquire) {
            return;
        }
        if !details.is_turning.swap(true, Acquire) {
            let read = |field: &AtomicU64| field.load(Relaxed);
            let has_risen = level > replaced;
            let (high, steps) = (read(&earlier.0.high), old.steps.swap(0, Relaxed));
            let last = [read(&old.last_step.allocs), high];
            let previous = if has_risen {
                last
            } else {
                old.previous_step.each_ref().map(read)
            };
            for (field, value) in details.previous_step.iter().zip(previous) {
                field.store(value, Relaxed);
            }
            if !has_risen {
                details.last_step.set(old.last_step.get());
            }
            if steps > 0 {
                details.first_step.set(old.first_step.get());
            }
            details.steps.store(steps + u64::from(has_risen), Relaxed);
            details.windows.take_from(&old.windows);
            let (start, length) = (read(&old.window_start), read(&old.window_length));
            details.window_start.store(start, Relaxed);
            details.window_length.store(length, Relaxed);
            bounds
                .window_end
                .store(read(&earlier.0.window_end), Relaxed);
            bounds
                .floor
                .store(earlier.0.floor.swap(0, Relaxed), Relaxed);
            bounds.alarm.store(u64::MAX, Relaxed);
            earlier.0.alarm.store(0, Relaxed);
            details.is_turning.store(false, Release);
            if now >= read(&bounds.window_end) {
                self.turn(now, replaced, level);
            }
        }
        old.is_turning.store(false, Release);
    }

    /// With `live` for what the site has at present. Uses the private heap.
    pub fn course(self, live: Amount) -> Option<Course> {
        let Self(bounds, details) = self;
        let read = |field: &AtomicU64| field.load(Relaxed);
        self.is_current().then_some(())?;
        let [bytes, blocks] = details.base.each_ref().map(read);
        let (high, blocks_at_high) = (read(&bounds.high), read(&details.blocks_at_high));
        let floor = read(&bounds.floor).min(weight(live));
        let present = [read(&details.window_start), floor, weight(live)];
        let steps = read(&details.steps);
        let when = |clocks: &SharedClocks| {
            if steps == 0 {
                Clocks::default()
            } else {
                clocks.get()
            }
        };
        Some(Course {
            base: Amount { bytes, blocks },
            high: Amount {
                bytes: high.saturating_sub(blocks_at_high),
                blocks: blocks_at_high,
            },
            steps,
            first_step: when(&details.first_step),
            last_step: when(&details.last_step),
            previous_step: details.previous_step.each_ref().map(read),
            window_length: read(&details.window_length),
            windows: details.windows.iter().chain([present]).collect(),
        })
    }
}
