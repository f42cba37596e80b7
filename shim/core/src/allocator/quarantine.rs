//! Holds freed blocks back from reuse, so that a dangling pointer does not come to point at a
//! new block and hide its leak. Each thread has its own. May run inside malloc.
//!
//! It serves forwarded blocks, and under `--quarantine` those of the slabs too. A long queue costs
//! time in cache misses, so by default it becomes short once many blocks have passed through it.

use crate::sys::Span;
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const DEFAULT_BYTES: usize = 256 << 10;
const SHORT_BYTES: usize = 2 << 10;
/// A block counts for at least this much, which bounds the queue's length.
const LEAST_CHARGE: usize = 64;
/// How many blocks with mappings of their own a thread holds back, as addresses without memory.
const EMPTIED_MAPPINGS: u8 = 16;

/// A freed block. The entry outlasts its stay, and so can explain a second free.
#[derive(Default)]
pub struct Entry {
    address: AtomicUsize,
    size: AtomicUsize,
    /// What it counts for against the budget, or zero once it has been let go.
    charge: AtomicUsize,
    note: AtomicUsize,
}

/// What the quarantine remembers of a block.
pub struct Freed {
    pub is_held: bool,
    pub note: usize,
}

pub fn entries_for(bytes: usize) -> usize {
    (bytes / LEAST_CHARGE).clamp(SHORT_BYTES / LEAST_CHARGE, 1 << 22)
}

/// Where blocks go when their time is up.
pub trait Outlet {
    /// # Safety
    /// The program must have freed the block, and nothing else may have it.
    unsafe fn free(&self, block: usize);

    /// Gives the block's pages back to the kernel, if `free` would. Returns whether it did.
    ///
    /// # Safety
    /// As [`Self::free`].
    unsafe fn empty(&self, block: Span) -> bool;
}

struct Queue {
    budget: usize,
    capacity: usize,
    oldest: usize,
    length: usize,
    bytes: usize,
    emptied_mappings: u8,
}

pub struct Quarantine<O> {
    outlet: O,
    /// How many more blocks it takes in before it becomes short.
    patience: Cell<usize>,
    /// Stays borrowed if a signal handler frees a block while the queue is being changed.
    queue: RefCell<Queue>,
    entries: &'static [Entry],
}

impl<O: Outlet> Quarantine<O> {
    pub fn new(outlet: O, budget: usize, patience: usize, entries: &'static [Entry]) -> Self {
        Self {
            outlet,
            patience: Cell::new(patience),
            queue: RefCell::new(Queue {
                budget,
                capacity: entries.len(),
                oldest: 0,
                length: 0,
                bytes: 0,
                emptied_mappings: 0,
            }),
            entries,
        }
    }

    pub fn is_long(&self) -> bool {
        self.patience.get() > 0
    }

    /// Frees `block`, now or later. The note is for [`Self::find`].
    ///
    /// # Safety
    /// The program must just have freed it.
    #[inline(always)]
    pub unsafe fn admit(&self, block: Span, note: usize) {
        let Ok(mut queue) = self.queue.try_borrow_mut() else {
            // SAFETY: the caller's promise.
            return unsafe { self.outlet.free(block.start) };
        };
        let mut charge = block.len().max(LEAST_CHARGE);
        if self.is_long() {
            // SAFETY: the caller's promise.
            charge = unsafe { self.admit_while_long(&mut queue, block.clone(), charge) };
        }
        if charge > queue.budget {
            charge = 0;
            // SAFETY: the caller's promise.
            unsafe { self.outlet.free(block.start) };
        }
        while queue.bytes + charge > queue.budget || queue.length == queue.capacity {
            self.release_oldest(&mut queue);
        }
        let place = queue.oldest + queue.length;
        let entry = &self.entries[place.checked_sub(queue.capacity).unwrap_or(place)];
        entry.address.store(block.start, Relaxed);
        entry.size.store(block.len(), Relaxed);
        entry.note.store(note, Relaxed);
        entry.charge.store(charge, Relaxed);
        queue.length += 1;
        queue.bytes += charge;
    }

    /// Returns the block's charge.
    ///
    /// # Safety
    /// As [`Self::admit`].
    #[inline(never)]
    unsafe fn admit_while_long(&self, queue: &mut Queue, block: Span, charge: usize) -> usize {
        self.patience.set(self.patience.get() - 1);
        if !self.is_long() {
            self.release_all(queue);
            queue.capacity = queue.capacity.min(entries_for(SHORT_BYTES));
            (queue.budget, queue.oldest) = (SHORT_BYTES, 0);
            return charge;
        }
        let is_worth_emptying = queue.budget >= 8 * LEAST_CHARGE
            && charge > queue.budget / 2
            && queue.emptied_mappings < EMPTIED_MAPPINGS;
        // SAFETY: the caller's promise.
        if is_worth_emptying && unsafe { self.outlet.empty(block) } {
            queue.emptied_mappings += 1;
            return queue.budget / 8;
        }
        charge
    }

    #[inline(always)]
    fn release_oldest(&self, queue: &mut Queue) {
        let entry = &self.entries[queue.oldest];
        queue.oldest = Some(queue.oldest + 1)
            .filter(|&next| next < queue.capacity)
            .unwrap_or(0);
        queue.length -= 1;
        if let charge @ 1.. = entry.charge.load(Relaxed) {
            entry.charge.store(0, Relaxed);
            queue.bytes -= charge;
            // SAFETY: the program freed the block, and only this entry had it since.
            unsafe { self.outlet.free(entry.address.load(Relaxed)) };
        }
    }

    fn release_all(&self, queue: &mut Queue) {
        while queue.length > 0 {
            self.release_oldest(queue);
        }
    }

    /// Returns whether the queue held anything.
    pub fn empty(&self) -> bool {
        self.queue.try_borrow_mut().is_ok_and(|mut queue| {
            let held_any = queue.bytes > 0;
            self.release_all(&mut queue);
            held_any
        })
    }

    /// They are used in order.
    fn used(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .take_while(|entry| entry.address.load(Relaxed) != 0)
    }

    /// The addresses of the latest blocks to be freed, held or not. Any thread may ask.
    pub fn remembered(&self) -> impl Iterator<Item = usize> {
        self.used().map(|entry| entry.address.load(Relaxed))
    }

    /// The blocks that are being held. Any thread may ask.
    pub fn queued(&self) -> impl Iterator<Item = Span> {
        let held = self.used().filter(|entry| entry.charge.load(Relaxed) != 0);
        held.map(|entry| {
            let address = entry.address.load(Relaxed);
            address..address + entry.size.load(Relaxed)
        })
    }

    /// Any thread may ask. Unless the block is held, the answer may be about an earlier one.
    pub fn find(&self, block: usize) -> Option<Freed> {
        let entries = self
            .used()
            .filter(|entry| entry.address.load(Relaxed) == block);
        let found = entries.map(|entry| Freed {
            is_held: entry.charge.load(Relaxed) != 0,
            note: entry.note.load(Relaxed),
        });
        found.max_by_key(|freed| freed.is_held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const BUDGET: usize = 4096;

    /// Notes what it is given back.
    #[derive(Default)]
    struct Recorder(RefCell<Vec<usize>>);

    impl Outlet for Recorder {
        unsafe fn free(&self, block: usize) {
            self.0.borrow_mut().push(block);
        }

        unsafe fn empty(&self, _: Span) -> bool {
            false
        }
    }

    fn quarantine(patience: usize) -> Quarantine<Recorder> {
        let entries = std::iter::repeat_with(Entry::default).take(entries_for(BUDGET));
        Quarantine::new(
            Recorder::default(),
            BUDGET,
            patience,
            Vec::from_iter(entries).leak(),
        )
    }

    fn admit(quarantine: &Quarantine<Recorder>, block: usize, size: usize) -> Vec<usize> {
        // SAFETY: the recorder never touches a block.
        unsafe { quarantine.admit(block..block + size, !block) };
        quarantine.outlet.0.take()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_newest_blocks_that_fit_the_budget_are_held(sizes in vec(prop_oneof![9 => 0..200_usize, 1 => 0..=BUDGET], 0..300)) {
            let (quarantine, mut held) = (quarantine(usize::MAX), Vec::new());
            for (size, block) in sizes.into_iter().zip(1..) {
                let mut expected = Vec::new();
                held.push((block, size.max(LEAST_CHARGE)));
                while held.iter().map(|(_, charge)| charge).sum::<usize>() > BUDGET {
                    expected.push(held.remove(0).0);
                }
                prop_assert_eq!(admit(&quarantine, block, size), expected);
            }
            prop_assert_eq!(quarantine.queued().count(), held.len());
            quarantine.empty();
            let held: Vec<usize> = held.into_iter().map(|(block, _)| block).collect();
            prop_assert_eq!(quarantine.outlet.0.take(), held);
        }
    }

    #[test]
    fn a_block_that_is_too_large_to_hold_is_still_remembered() {
        let quarantine = quarantine(usize::MAX);
        assert!(admit(&quarantine, 1, 100).is_empty());
        assert_eq!(admit(&quarantine, 2, BUDGET + 1), [2]);
        let found = [1, 2, 3].map(|block| quarantine.find(block).map(|it| (it.is_held, !it.note)));
        assert_eq!(found, [Some((true, 1)), Some((false, 2)), None]);
    }

    #[test]
    fn a_short_quarantine_holds_only_small_blocks() {
        let quarantine = quarantine(2);
        admit(&quarantine, 1, 100);
        assert_eq!(admit(&quarantine, 2, 100), [1]);
        assert_eq!(admit(&quarantine, 3, SHORT_BYTES + 1), [3]);
    }
}
