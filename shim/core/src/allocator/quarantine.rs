//! Holds freed blocks back from reuse, so that a dangling pointer does not come to point at a
//! new block and hide its leak. Each thread has its own. May run inside malloc.
//!
//! Reuse hides only a few blocks of a leak that repeats, and a long queue costs time in cache
//! misses. So a thread starts with a long queue, and once it has proved busy keeps only its last
//! few small blocks of each size.

use super::bins::{Bins, SMALL};
use super::forwarding::Forwarding;
use super::interface::Allocator;
use crate::sys::{Span, kernel, pages};
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const DEFAULT_BYTES: usize = 256 << 10;
/// A block counts for at least this much, which bounds the queue's length.
const LEAST_CHARGE: usize = 64;
/// How many blocks with mappings of their own a thread holds back, as addresses without memory.
const EMPTIED_MAPPINGS: u8 = 16;

/// A held block's address, or zero once it is released; and its size, with the two flags below.
pub type Slot = [AtomicUsize; 2];
const WAS_USED: usize = 1 << (usize::BITS - 1);
/// The block's pages have gone back to the kernel.
const IS_EMPTIED: usize = WAS_USED >> 1;

/// What a held block counts for against the budget.
fn charge(flagged_size: usize, budget: usize) -> usize {
    match flagged_size & IS_EMPTIED {
        0 => (flagged_size & !WAS_USED).max(LEAST_CHARGE),
        _ => budget / 8,
    }
}

pub fn slots_for(bytes: usize) -> usize {
    (bytes / LEAST_CHARGE).min(1 << 22)
}

#[derive(Default)]
struct Queue {
    oldest: usize,
    length: usize,
    bytes: usize,
    emptied_mappings: u8,
}

#[repr(C)]
pub struct Quarantine<A = Forwarding> {
    allocator: A,
    pub bins: &'static Bins,
    /// The queue's size in bytes.
    budget: usize,
    is_long: Cell<bool>,
    /// Stays borrowed if a signal handler frees a block while the queue is being changed.
    queue: RefCell<Queue>,
    slots: &'static [Slot],
}

impl<A: Allocator> Quarantine<A> {
    pub fn new(allocator: A, budget: usize, slots: &'static [Slot], bins: &'static Bins) -> Self {
        Self {
            allocator,
            bins,
            budget,
            is_long: Cell::new(true),
            queue: RefCell::default(),
            slots,
        }
    }

    pub fn is_long(&self) -> bool {
        self.is_long.get()
    }

    pub fn shorten(&self) {
        self.is_long.set(false);
        self.empty();
    }

    /// Frees `block`, now or later.
    ///
    /// # Safety
    /// The program must just have freed it.
    #[inline]
    pub unsafe fn admit(&self, block: usize, size: usize) {
        // SAFETY: the caller's promise; a displaced block was admitted in the same way.
        unsafe {
            match self.is_long() {
                false if size < SMALL => self.allocator.free(self.bins.put(block, size)),
                true if self.enqueue(block, size).is_some() => {}
                _ => self.allocator.free(block),
            }
        }
    }

    /// # Safety
    /// As [`Self::admit`].
    unsafe fn enqueue(&self, block: usize, size: usize) -> Option<()> {
        let mut queue = self.queue.try_borrow_mut().ok()?;
        let (budget, mut flagged_size) = (self.budget, size | WAS_USED);
        // SAFETY: the caller's promise. glibc would unmap the block, so nothing can depend on
        // its content, and the pages inside it do not hold the header.
        unsafe {
            if size > budget / 2
                && queue.emptied_mappings < EMPTIED_MAPPINGS
                && !self.slots.is_empty()
                && self.allocator.has_own_mapping(block)
                && size <= 64 << 20
                && kernel::limits(libc::RLIMIT_AS)[0] == usize::MAX
                && pages::advise(pages::inside(block..block + size), libc::MADV_DONTNEED)
            {
                queue.emptied_mappings += 1;
                flagged_size |= IS_EMPTIED;
            }
        }
        let charge = charge(flagged_size, budget);
        (charge <= budget).then_some(())?;
        while queue.bytes + charge > budget || queue.length == self.slots.len() {
            self.release_oldest(&mut queue);
        }
        let [held, held_size] = &self.slots[self.wrap(queue.oldest + queue.length)];
        held.store(block, Relaxed);
        held_size.store(flagged_size, Relaxed);
        queue.length += 1;
        queue.bytes += charge;
        Some(())
    }

    fn release_held(&self, slot: &AtomicUsize) {
        if let block @ 1.. = slot.swap(0, Relaxed) {
            // SAFETY: the program freed the block, and only this slot had it since.
            unsafe { self.allocator.free(block) };
        }
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }

    fn release_oldest(&self, queue: &mut Queue) {
        let [block, size] = &self.slots[queue.oldest];
        queue.oldest = self.wrap(queue.oldest + 1);
        queue.length -= 1;
        queue.bytes -= charge(size.load(Relaxed), self.budget);
        self.release_held(block);
    }

    /// Returns whether the queue held anything.
    pub fn empty(&self) -> bool {
        let Ok(mut queue) = self.queue.try_borrow_mut() else {
            return false;
        };
        let held_any = queue.length > 0;
        while queue.length > 0 {
            self.release_oldest(&mut queue);
        }
        held_any
    }

    /// For a check: the blocks in the queue.
    pub fn queued(&self) -> impl Iterator<Item = Span> {
        let slots = self.slots.iter();
        let slots = slots.map(|slot| slot.each_ref().map(|word| word.load(Relaxed)));
        // They are used in order.
        let used = slots.take_while(|[_, size]| size & WAS_USED != 0);
        let held = used.filter(|&[block, _]| block != 0);
        held.map(|[block, size]| block..block + (size & !(WAS_USED | IS_EMPTIED)))
    }

    /// Frees `block` now, if it is here. Any thread may call this.
    pub fn expel(&self, block: usize) {
        let queued = self.slots.iter().map(|[held, _]| held);
        let mut all = self.bins.slots().iter().chain(queued);
        if let Some(slot) = all.find(|slot| slot.load(Relaxed) == block) {
            self.release_held(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::interface::AlignedFn;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const BUDGET: usize = 4096;

    /// Notes what it is given back.
    #[derive(Default)]
    struct Recorder(RefCell<Vec<usize>>);

    impl Allocator for Recorder {
        unsafe fn free(&self, block: usize) {
            self.0.borrow_mut().extend((block != 0).then_some(block));
        }
        unsafe fn has_own_mapping(&self, _: usize) -> bool {
            false
        }
        fn malloc(&self, _: usize) -> usize {
            unreachable!()
        }
        fn calloc(&self, _: usize, _: usize) -> usize {
            unreachable!()
        }
        fn aligned(&self, _: AlignedFn, _: usize) -> usize {
            unreachable!()
        }
        unsafe fn posix_memalign(&self, _: *mut usize, _: usize, _: usize) -> i32 {
            unreachable!()
        }
        unsafe fn realloc(&self, _: usize, _: usize) -> usize {
            unreachable!()
        }
        unsafe fn usable_size(&self, _: usize, _: usize) -> usize {
            unreachable!()
        }
    }

    fn quarantine() -> Quarantine<Recorder> {
        let slots: Vec<Slot> = (0..slots_for(BUDGET)).map(|_| Slot::default()).collect();
        Quarantine::new(Recorder::default(), BUDGET, slots.leak(), Bins::empty())
    }

    fn admit(quarantine: &Quarantine<Recorder>, block: usize, size: usize) -> Vec<usize> {
        // SAFETY: the recorder never touches a block.
        unsafe { quarantine.admit(block, size) };
        quarantine.allocator.0.take()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_newest_blocks_that_fit_the_budget_are_held(sizes in vec(prop_oneof![9 => 0..200_usize, 1 => 0..5000_usize], 0..300)) {
            let (quarantine, mut held) = (quarantine(), Vec::new());
            for (size, block) in sizes.into_iter().zip(1..) {
                let mut expected = Vec::new();
                match size > BUDGET {
                    true => expected.push(block),
                    false => held.push((block, size.max(LEAST_CHARGE))),
                }
                while held.iter().map(|(_, charge)| charge).sum::<usize>() > BUDGET {
                    expected.push(held.remove(0).0);
                }
                prop_assert_eq!(admit(&quarantine, block, size), expected);
            }
            prop_assert_eq!(quarantine.queued().count(), held.len());
            quarantine.empty();
            let held: Vec<usize> = held.into_iter().map(|(block, _)| block).collect();
            prop_assert_eq!(quarantine.allocator.0.take(), held);
        }
    }

    #[test]
    fn an_expelled_block_is_freed_once() {
        let quarantine = quarantine();
        admit(&quarantine, 1, 100);
        admit(&quarantine, 2, 100);
        quarantine.expel(2);
        quarantine.empty();
        assert_eq!(quarantine.allocator.0.take(), [2, 1]);
    }

    #[test]
    fn a_short_quarantine_holds_only_small_blocks() {
        let quarantine = quarantine();
        admit(&quarantine, 1, 100);
        quarantine.shorten();
        assert_eq!(admit(&quarantine, 2, 100), [1]);
        assert_eq!(admit(&quarantine, 3, SMALL), [3]);
    }
}
