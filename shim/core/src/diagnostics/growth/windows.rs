//! The finished windows of a site's history, in a fixed space. May run anywhere.
//!
//! A window opens at an allocation or a release, and keeps the least that was live during it: its
//! floor. Whatever comes and goes leaves the floors level. Windows start one allocation long, so the
//! history of a site that is seldom used is exact. When they run out, neighbours are merged.

use super::totals::ARE_PARTIAL;
use crate::sys::sparse::{Lazy, Zeroed};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const CAPACITY: usize = 16;
const CHUNK: usize = 1 << 10;
const CHUNKS: usize = 1 << 8;

/// When it opened, its floor, and what was live from its end until the next.
pub(super) type Window = [u64; 3];

struct Slots([[AtomicU64; 3]; CAPACITY]);

// SAFETY: every field is an atomic number.
unsafe impl Zeroed for Slots {}

static SLOTS: [Lazy<Slots, CHUNK>; CHUNKS] = [const { Lazy::new() }; CHUNKS];
static TAKEN: AtomicU32 = AtomicU32::new(0);

/// One thread at a time may change it.
pub(super) struct Windows {
    /// Zero, or the index of its slots plus one.
    id: AtomicU32,
    count: AtomicU32,
}

impl Windows {
    fn slots(&self) -> Option<&'static Slots> {
        let index = self.id.load(Acquire).checked_sub(1)? as usize;
        Some(&SLOTS[index / CHUNK % CHUNKS].get()?[index % CHUNK])
    }

    #[cold]
    fn take_slots(&self) -> Option<&'static Slots> {
        let take = |count| ((count as usize) < CHUNKS * CHUNK).then_some(count + 1);
        let index = TAKEN.fetch_update(Relaxed, Relaxed, take).ok()?;
        SLOTS[index as usize / CHUNK].get_or_map()?;
        self.id.store(index + 1, Release);
        self.slots()
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn clear(&self) {
        self.count.store(0, Relaxed);
    }

    pub fn iter(&self) -> impl Iterator<Item = Window> {
        let slots = self.slots().into_iter().flat_map(|slots| &slots.0);
        slots.take(self.count.load(Relaxed) as usize).map(read)
    }

    /// Adds a window that was `length` long, and returns how long they are from now on.
    pub fn push(&self, window: Window, mut length: u64) -> u64 {
        let Some(Slots(slots)) = self.slots().or_else(|| self.take_slots()) else {
            ARE_PARTIAL.store(true, Relaxed);
            return length.saturating_mul(2);
        };
        let mut count = self.count.load(Relaxed) as usize % CAPACITY;
        write(&slots[count], window);
        count += 1;
        if count == CAPACITY {
            while count > CAPACITY * 3 / 4 {
                length = length.saturating_mul(2);
                count = merge(&slots[..count], length);
            }
        }
        self.count.store(count as u32, Relaxed);
        length
    }

    /// Takes over the other's windows, and leaves it none.
    pub fn take_from(&self, other: &Self) {
        let spare = self.id.swap(other.id.load(Acquire), Release);
        other.id.store(spare, Release);
        self.count.store(other.count.swap(0, Relaxed), Relaxed);
    }
}

fn read(slot: &[AtomicU64; 3]) -> Window {
    slot.each_ref().map(|field| field.load(Relaxed))
}

fn write(slot: &[AtomicU64; 3], window: Window) {
    for (field, value) in slot.iter().zip(window) {
        field.store(value, Relaxed);
    }
}

/// Merges each window into the one before if it opened within `length` of that. Returns how many
/// are left.
fn merge(slots: &[[AtomicU64; 3]], length: u64) -> usize {
    let mut last = 0;
    for slot in &slots[1..] {
        let ([start, floor, level], next) = (read(&slots[last]), read(slot));
        if next[0].saturating_sub(start) < length {
            write(
                &slots[last],
                [start, floor.min(level).min(next[1]), next[2]],
            );
        } else {
            last += 1;
            write(&slots[last], next);
        }
    }
    last + 1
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
        fn each_window_keeps_the_least_and_the_last(events in vec((1..50_u64, 0..1000_u64), 1..200)) {
            let windows = Windows { id: AtomicU32::new(0), count: AtomicU32::new(0) };
            let (mut time, mut length, mut levels) = (0, 1, Vec::new());
            for (pause, level) in events {
                time += pause;
                levels.push((time, level));
                length = windows.push([time, level, level], length);
            }
            let found = Vec::from_iter(windows.iter());
            prop_assert!(levels.len() >= CAPACITY || found.len() == levels.len());
            let ends = found.iter().skip(1).map(|next| next[0]).chain([u64::MAX]);
            for (&[start, floor, last], end) in found.iter().zip(ends) {
                let inside = levels.iter().filter(|(time, _)| (start..end).contains(time));
                let inside = Vec::from_iter(inside.map(|&(_, level)| level));
                prop_assert_eq!((Some(&floor), Some(&last)), (inside.iter().min(), inside.last()));
            }
        }
    }
}
