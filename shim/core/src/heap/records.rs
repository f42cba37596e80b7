//! Finds the record of a live host block, whether it lies in a slab or was forwarded. May run anywhere.

use super::slot::Place;
use super::table::{self, Granule, Leaf};
use super::{Block, alias};
use crate::allocator::{self, ALLOCATOR, slabs};
use crate::sys::arch::as_loaded;
use crate::unwind::SiteId;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The live block that starts at `address`.
#[inline(always)]
pub fn find(address: usize) -> Option<Block> {
    match slabs::contains(address) {
        true => Place::at(address)?.live_block(),
        false => table::find(address).map(|(_, block)| block),
    }
}

/// A pointer that the program gives back, less any tag that it has put on it and that the processor
/// ignores. A tag of the allocator's own stays, as such a block has no record.
#[inline(always)]
pub fn without_tag(pointer: usize) -> usize {
    match as_loaded(pointer) {
        address if address != pointer && find(address).is_some() => address,
        _ => pointer,
    }
}

/// The live block that `address` points to or into. It may be slow.
pub fn find_around(address: usize) -> Option<Block> {
    let found = match slabs::contains(address) {
        true => Place::around(address)?.live_block(),
        false => table::last_from(address, table::ANY_DISTANCE),
    };
    found.filter(|block| address - block.address < block.size.max(1))
}

/// A quick test, which every address in a block passes.
#[inline]
pub fn may_be_in_block(address: usize) -> bool {
    slabs::contains(address) || Leaf::of(address, Granule::chosen()).is_some()
}

/// Of all live blocks. Uses the private heap.
pub fn live_bytes() -> usize {
    let forwarded = Leaf::all().into_iter().flat_map(Leaf::blocks);
    let mut sum = forwarded.map(|block| block.size).sum();
    Place::for_each(|place| {
        sum += if place.record.is_live() {
            place.size()
        } else {
            0
        }
    });
    sum
}

/// `malloc_usable_size`. The program may then write to all of that.
///
/// # Safety
/// `address` must be that of a live block, or zero.
#[inline]
pub unsafe fn open_slack(address: usize) -> usize {
    let address = without_tag(address);
    if slabs::contains(address) {
        allocator::note_use_of_slack();
        let place = Place::at(address).filter(|place| place.record.is_live());
        return place.map_or(0, Place::open_slack);
    }
    // SAFETY: the caller's promise.
    unsafe {
        let usable = allocator::measure_for_program(address);
        match table::find(address).filter(|_| allocator::has_slabs()) {
            Some((_, block)) => super::guards::move_to_end(&block, usable),
            None => usable,
        }
    }
}

/// The same for a block that is known, under any allocator.
///
/// # Safety
/// The block must be live.
pub unsafe fn allocated_size(block: &Block) -> usize {
    allocator::note_use_of_slack();
    // SAFETY: the caller's promise.
    unsafe {
        match allocator::has_slabs() {
            true => open_slack(block.address),
            false => ALLOCATOR.usable_size(block.address, block.size),
        }
    }
}

/// Both kinds of record have the family in their top three bits, and the stack's number at the bottom.
fn cell_of(address: usize) -> Option<&'static AtomicU32> {
    match slabs::contains(address) {
        true => Place::at(address).map(|place| place.slot.record),
        false => table::cell_of(address),
    }
}

/// For a live block.
pub fn is_flagged(address: usize) -> bool {
    cell_of(address).is_some_and(|cell| alias::is_alias(cell.load(Relaxed) % (1 << SiteId::BITS)))
}

/// Returns false if there is no room for the flag.
pub fn set_flag(block: &Block, is_set: bool) -> bool {
    let number = is_set.then(|| alias::of(block.site));
    let (Some(number), Some(cell)) = (number.unwrap_or(Some(block.site.0)), cell_of(block.address))
    else {
        return false;
    };
    // The block's owner may be another thread, and may have freed it.
    let _ = cell.fetch_update(AcqRel, Acquire, |entry| {
        let old = entry % (1 << SiteId::BITS);
        let is_same =
            entry & slabs::Slot::LIVE != 0 && alias::resolve(old) == block.site.unscoped();
        (is_same && old != number).then_some(entry - old + number)
    });
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::Family;
    use crate::sys::testing::unused_addresses;

    #[test]
    fn a_flag_keeps_the_site_and_ends_with_its_block() {
        let block = Block::new(unused_addresses(), 24, Family::Malloc, SiteId::of_stack(7));
        table::insert(block);
        assert!(set_flag(&block, true) && is_flagged(block.address));
        assert_eq!(find_around(block.address + 9), Some(block));
        table::insert(block);
        assert!(!is_flagged(block.address));
    }
}
