//! A hash table from a region of addresses to the memory of its leaf, with linear probing. It only
//! grows, and takes no lock. May run anywhere.

use super::granule::REGION_BITS;
use crate::sys::arch::{ADDRESS_BITS, LEAST_PAGE};
use crate::sys::atomic::{AtomicU32, AtomicUsize};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const SIZE: usize = 1 << 16;

/// A slot is zero if it is empty. Otherwise its low [`TAG_BITS`] are the region's number plus one, and
/// the rest is the leaf's address in [`LEAST_PAGE`]s.
static SLOTS: [AtomicUsize; SIZE] = [const { AtomicUsize::new(0) }; SIZE];
const TAG_BITS: u32 = ADDRESS_BITS - REGION_BITS + 1;
const _: () = assert!(ADDRESS_BITS - LEAST_PAGE.ilog2() + TAG_BITS <= usize::BITS);

/// The regions that have a leaf, so that a check need not page in all the slots.
static REGIONS: [AtomicU32; SIZE / 2] = [const { AtomicU32::new(0) }; SIZE / 2];
static REGION_COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn find(region: usize) -> Option<usize> {
    let mut position = region;
    loop {
        let slot = SLOTS[position % SIZE].load(Acquire);
        if slot % (1 << TAG_BITS) == region + 1 {
            return Some((slot >> TAG_BITS) * LEAST_PAGE);
        }
        if slot == 0 {
            return None;
        }
        position += 1;
    }
}

/// Gives the region this memory, unless another thread has been quicker. Fails if the table is full.
pub fn add(region: usize, memory: usize) -> Option<()> {
    let listed = REGIONS.get(REGION_COUNT.fetch_add(1, Relaxed))?;
    listed.store(region as u32, Release);
    let slot = (memory / LEAST_PAGE) << TAG_BITS | (region + 1);
    for position in region.. {
        match SLOTS[position % SIZE].compare_exchange(0, slot, AcqRel, Acquire) {
            Err(other) if other % (1 << TAG_BITS) != region + 1 => continue,
            _ => break,
        }
    }
    Some(())
}

/// Every region that has a leaf, some more than once, and perhaps others.
pub fn regions() -> impl Iterator<Item = usize> {
    let listed = REGIONS.iter().take(REGION_COUNT.load(Acquire));
    listed.map(|region| region.load(Acquire) as usize)
}
