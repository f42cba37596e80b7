//! A busy thread's freed small blocks, in a short queue for each of glibc's chunk sizes. May run
//! inside malloc.
//!
//! The newest few of each size are the thread's quarantine. Older ones are handed straight out
//! again, which saves a round trip through the allocator and pays for much of the tracking.

use crate::glibc::malloc;
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Blocks below this size have a bin. A `link_map` is larger, which `free` relies on.
pub const SMALL: usize = 1000;
const BINS: usize = 64;
const CAPACITY: usize = 32;
/// A block is not reused before this many more of its size have been freed.
const HELD_BACK: u8 = 4;

/// All zeroes are a valid, empty set of bins.
#[repr(C)]
pub struct Bins {
    /// For each bin, how many blocks have left it and how many have entered, modulo 256.
    counts: [[Cell<u8>; 2]; BINS],
    slots: [[AtomicUsize; CAPACITY]; BINS],
}

#[inline(always)]
fn bin_for(size: usize) -> usize {
    const { assert!(SMALL < (BINS - 1) * malloc::ALIGNMENT) };
    malloc::least_usable_size(size) / malloc::ALIGNMENT % BINS
}

impl Bins {
    #[cfg(test)]
    pub fn empty() -> &'static Self {
        // SAFETY: all zeroes are valid.
        Box::leak(Box::new(unsafe { std::mem::zeroed() }))
    }

    /// Whether a block of one size also serves for the other.
    #[inline(always)]
    pub fn is_same_bin(a: usize, b: usize) -> bool {
        bin_for(a) == bin_for(b)
    }

    /// A block of glibc's that has room for `size` bytes, or zero.
    #[inline(always)]
    pub fn take(&self, size: usize) -> usize {
        let bin = bin_for(size);
        let [left, entered] = &self.counts[bin];
        let oldest = left.get();
        if entered.get().wrapping_sub(oldest) <= HELD_BACK {
            return 0;
        }
        left.set(oldest.wrapping_add(1));
        let slot = &self.slots[bin][usize::from(oldest) % CAPACITY];
        let block = slot.load(Relaxed);
        slot.store(0, Relaxed);
        block
    }

    /// Returns the block that this one displaces, which must go to the allocator, or zero.
    #[inline(always)]
    pub fn put(&self, block: usize, size: usize) -> usize {
        let bin = bin_for(size);
        let [left, entered] = &self.counts[bin];
        let newest = entered.get();
        entered.set(newest.wrapping_add(1));
        if usize::from(newest.wrapping_sub(left.get())) == CAPACITY {
            left.set(left.get().wrapping_add(1));
        }
        let slot = &self.slots[bin][usize::from(newest) % CAPACITY];
        let displaced = slot.load(Relaxed);
        slot.store(block, Relaxed);
        displaced
    }

    /// Each holds a block or zero. Any thread may empty one.
    pub fn slots(&self) -> &[AtomicUsize] {
        self.slots.as_flattened()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::{BTreeMap, VecDeque};

    proptest! {
        #![proptest_config(seeded())]

        /// More than 256 steps, so that the counts wrap around.
        #[test]
        fn each_size_is_a_bounded_queue_that_holds_its_newest_back(steps in vec((prop::bool::weighted(0.7), 0..60_usize), 0..1500)) {
            let (bins, mut model) = (Bins::empty(), BTreeMap::<usize, VecDeque<usize>>::new());
            for ((is_free, size), block) in steps.into_iter().zip(1..) {
                let queue = model.entry(malloc::least_usable_size(size)).or_default();
                if is_free {
                    queue.push_back(block);
                    let displaced = (queue.len() > CAPACITY).then(|| queue.pop_front()).flatten();
                    prop_assert_eq!(bins.put(block, size), displaced.unwrap_or(0));
                } else {
                    let oldest = (queue.len() > HELD_BACK.into()).then(|| queue.pop_front()).flatten();
                    prop_assert_eq!(bins.take(size), oldest.unwrap_or(0));
                }
            }
        }
    }
}
