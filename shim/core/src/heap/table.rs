//! The record of every forwarded block, kept beside the heap and found by the block's address.
//!
//! Each 16 MiB region of addresses has a leaf with one 32-bit entry for each granule, the least
//! distance between two blocks. Only a block's owner touches its entry, so there is no lock and
//! no atomic read-modify-write. May run anywhere.

pub use super::granule::{Granule, REGION, REGION_BITS};
use super::{Block, Family, alias, directory, scoped};
use crate::gaps::Gap;
use crate::sys::arch::{ADDRESS_BITS, LEAST_PAGE, page_size};
use crate::sys::mask::Mask;
use crate::sys::{Span, pages};
use crate::unwind::SiteId;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32};

/// One granule's entry. From the highest bit it has the family (3 bits), bit 4 of the address, the size
/// (7 bits) and the stack's number (21 bits). A family of zero means that no block starts in the granule.
///
/// glibc aligns blocks to 16 bytes, so bit 4 says in which half of the 32-byte granule the block starts.
/// A size of 127 or more is stored in the next two entries. The block itself covers those granules, so
/// no other block needs them.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Entry(u32);

impl Entry {
    const FAMILY_SHIFT: u32 = 29;
    const HALF_SHIFT: u32 = 28;
    const LARGE: usize = 0x7f;
    /// In place of the family and the half: the block has been freed. No part of a size looks like this.
    const FREED: u32 = 1 << Self::HALF_SHIFT;
    const PART_BITS: u32 = Self::HALF_SHIFT;

    #[inline(always)]
    fn identity(address: usize, family: Family) -> u32 {
        (family as u32) << Self::FAMILY_SHIFT | (address as u32 >> 4 & 1) << Self::HALF_SHIFT
    }

    #[inline(always)]
    pub fn starts_block(self) -> bool {
        self.0 >> Self::FAMILY_SHIFT != 0
    }

    fn family(self) -> Family {
        Family::numbered(self.0 >> Self::FAMILY_SHIFT)
    }

    #[inline(always)]
    fn small_size(self) -> usize {
        (self.0 >> SiteId::BITS) as usize & Self::LARGE
    }
}

/// A leaf's memory is its entries, a page for sizes that run past them, and a byte for each entry
/// that a check uses for a block's reachability.
#[derive(Clone, Copy)]
pub struct Leaf {
    memory: usize,
    pub start: usize,
    granule: Granule,
}

impl Leaf {
    #[inline(always)]
    pub fn of(address: usize, granule: Granule) -> Option<Self> {
        let region = address >> REGION_BITS;
        directory::find(region).map(|memory| Self {
            memory,
            start: region << REGION_BITS,
            granule,
        })
    }

    #[cold]
    fn create(address: usize, size: usize, granule: Granule) -> Option<Self> {
        (address >> ADDRESS_BITS == 0).then_some(())?;
        let entries = granule.per_leaf() * size_of::<Entry>();
        let length = entries + page_size() + granule.per_leaf();
        // A heap of small blocks that has outgrown two regions will most likely fill this one.
        let follows =
            |back: usize| Self::of(address.wrapping_sub(back * REGION), granule).is_some();
        let memory = match size < 2 * LEAST_PAGE && follows(1) && follows(2) {
            true => pages::map_huge(length, entries),
            false => pages::map(length),
        }?;
        directory::add(address >> REGION_BITS, memory)?;
        Self::of(address, granule)
    }

    /// In order of address. Uses the private heap.
    pub fn all() -> Vec<Self> {
        let mut leaves: Vec<_> = directory::regions()
            .filter_map(|region| Self::of(region << REGION_BITS, Granule::chosen()))
            .collect();
        leaves.sort_unstable_by_key(|leaf| leaf.start);
        leaves.dedup_by_key(|leaf| leaf.start);
        leaves
    }

    #[inline(always)]
    pub fn index_of(self, address: usize) -> usize {
        (address % REGION) >> self.granule.0
    }

    /// Includes the two that can hold the size of a block at the very end.
    #[inline(always)]
    fn cells(self) -> &'static [AtomicU32] {
        // SAFETY: `create` mapped this much, for good.
        unsafe { std::slice::from_raw_parts(self.memory as _, self.granule.per_leaf() + 2) }
    }

    /// Where the entries lie.
    pub fn entry_memory(self) -> Span {
        self.memory..self.memory + self.granule.per_leaf() * size_of::<Entry>()
    }

    /// A byte for each entry, zero outside a check.
    #[inline(always)]
    pub fn scan_bytes(self) -> &'static [AtomicU8] {
        let start = self.entry_memory().end + page_size();
        // SAFETY: `create` mapped this much, for good.
        unsafe { std::slice::from_raw_parts(start as _, self.granule.per_leaf()) }
    }

    pub fn clear_scan_bytes(self) {
        let scan_bytes = self.scan_bytes().as_ptr_range();
        // SAFETY: the pages read as zero afterwards, which is what is wanted.
        if !unsafe {
            pages::advise(
                scan_bytes.start as usize..scan_bytes.end as usize,
                libc::MADV_DONTNEED,
            )
        } {
            // The program has locked its memory.
            self.scan_bytes()
                .iter()
                .for_each(|reachability| reachability.store(0, Relaxed));
        }
    }

    #[inline(always)]
    pub fn entry(self, index: usize) -> Entry {
        Entry(self.cells()[index].load(Acquire))
    }

    #[inline(always)]
    fn size(self, index: usize, entry: Entry) -> usize {
        match entry.small_size() {
            Entry::LARGE => {
                self.entry(index + 1).0 as usize
                    | (self.entry(index + 2).0 as usize) << Entry::PART_BITS
            }
            size => size,
        }
    }

    /// The block that starts in granule `index`.
    #[inline(always)]
    pub fn block(self, index: usize) -> Option<Block> {
        let mut block = self.unscoped_block(index)?;
        block.site.1 = scoped::scope_of(block.address);
        Some(block)
    }

    /// The same, from this table alone.
    #[inline(always)]
    pub fn unscoped_block(self, index: usize) -> Option<Block> {
        let entry = Some(self.entry(index)).filter(|entry| entry.starts_block())?;
        let half = (entry.0 >> Entry::HALF_SHIFT & 1) as usize;
        Some(Block {
            address: (self.start + (index << self.granule.0)) | half << 4,
            size: self.size(index, entry),
            family: entry.family(),
            site: alias::resolve(entry.0 % (1 << SiteId::BITS)),
        })
    }

    /// The granules in `stretch` whose entries pass `test`.
    #[inline(always)]
    fn select(
        self,
        stretch: Range<usize>,
        test: impl Fn(Entry) -> bool,
    ) -> impl Iterator<Item = usize> {
        let groups = self.cells()[stretch.clone()]
            .chunks(Mask::CAPACITY)
            .zip(stretch.step_by(Mask::CAPACITY));
        groups.flat_map(move |(group, first)| {
            let passing = Mask::of(group, |cell| test(Entry(cell.load(Relaxed))));
            passing.map(move |offset| first + offset)
        })
    }

    /// The granules in `stretch` in which a block starts.
    #[inline(always)]
    pub fn starts(self, stretch: Range<usize>) -> impl Iterator<Item = usize> {
        self.select(stretch, Entry::starts_block)
    }

    pub fn blocks(self) -> impl Iterator<Item = Block> {
        let starts = self.starts(0..self.granule.per_leaf());
        starts.filter_map(move |index| self.block(index))
    }

    /// The blocks in `stretch` whose size does not fit in their entry.
    pub fn large_blocks(self, stretch: Range<usize>) -> impl Iterator<Item = Block> {
        let large = self.select(stretch, |entry| entry.small_size() == Entry::LARGE);
        large.filter_map(move |index| self.block(index))
    }

    #[inline(always)]
    pub fn insert(self, block: Block) {
        let (cells, index) = (self.cells(), self.index_of(block.address));
        let mut size = block.size;
        if size >= Entry::LARGE {
            cells[index + 1].store((size % (1 << Entry::PART_BITS)) as u32, Relaxed);
            cells[index + 2].store((size >> Entry::PART_BITS) as u32, Relaxed);
            size = Entry::LARGE;
        }
        let details = (size as u32) << SiteId::BITS | block.site.0;
        cells[index].store(
            Entry::identity(block.address, block.family) | details,
            Release,
        );
    }
}

#[inline(always)]
pub fn insert(block: Block) {
    let granule = Granule::chosen();
    match Leaf::of(block.address, granule)
        .or_else(|| Leaf::create(block.address, block.size, granule))
    {
        Some(leaf) => leaf.insert(block),
        None => Gap::BlockNotRecorded.open(),
    }
}

/// The live block that starts at `address`, and its leaf.
#[inline(always)]
pub fn find(address: usize) -> Option<(Leaf, Block)> {
    let leaf = Leaf::of(address, Granule::chosen())?;
    let block = leaf.block(leaf.index_of(address))?;
    (block.address == address).then_some((leaf, block))
}

/// Keeps the block's size and stack, for the report of a second free.
#[inline(always)]
pub fn remove(address: usize) {
    if let Some(cell) = cell_of(address) {
        cell.store(Entry::FREED | (cell.load(Relaxed) % Entry::FREED), Release);
    }
}

/// The block that started at about `address` and has been freed, unless another has started there
/// since. A later block nearby may have overwritten its size.
pub fn freed_block(address: usize) -> Option<Block> {
    let leaf = Leaf::of(address, Granule::chosen())?;
    let index = leaf.index_of(address);
    let entry = Some(leaf.entry(index)).filter(|entry| entry.0 / Entry::FREED == 1)?;
    let site = alias::resolve(entry.0 % (1 << SiteId::BITS));
    let size = leaf.size(index, entry) % (1 << ADDRESS_BITS);
    Some(Block::new(address, size, Family::Malloc, site))
}

/// Farther than the largest block that is worth searching for.
pub const ANY_DISTANCE: usize = 64 << 30;

/// The last live block that starts at `address`, or at most `reach` bytes before. It may be slow.
pub fn last_from(address: usize, reach: usize) -> Option<Block> {
    let lowest = address.saturating_sub(reach);
    let regions = (lowest / REGION..=address / REGION).rev();
    let mut leaves = regions.filter_map(|region| Leaf::of(region * REGION, Granule::chosen()));
    leaves.find_map(|leaf| {
        let first = leaf.index_of(lowest.max(leaf.start));
        let last = leaf.index_of(address.min(leaf.start + REGION - 1));
        let mut blocks = (first..=last).rev().filter_map(|index| leaf.block(index));
        blocks.find(|block| block.address <= address)
    })
}

#[inline(always)]
pub fn cell_of(address: usize) -> Option<&'static AtomicU32> {
    let leaf = Leaf::of(address, Granule::chosen())?;
    Some(&leaf.cells()[leaf.index_of(address)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::{seeded, unused_addresses};
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn size() -> impl Strategy<Value = usize> {
        prop_oneof![0..40_usize, 120..130_usize, 1000..100_000_usize]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn neighbours_keep_their_own_records(plan in vec((size(), 0..3_usize, 0..SiteId::LIMIT, any::<bool>()), 1..40)) {
            // The blocks lie as close together as glibc's do, and cross into a second region.
            let mut next = unused_addresses() + REGION - 4096;
            let mut blocks = Vec::new();
            for (size, family, site, is_freed) in plan {
                let family = [Family::Malloc, Family::New, Family::NewArray][family];
                blocks.push((Block::new(next, size, family, SiteId::of_stack(site)), is_freed));
                next += (size + 8).next_multiple_of(16).max(32);
            }
            blocks.iter().for_each(|&(block, _)| insert(block));
            for (block, _) in blocks.iter().filter(|(_, is_freed)| *is_freed) {
                remove(block.address);
            }
            for (block, is_freed) in blocks {
                prop_assert_eq!(find(block.address).map(|(_, found)| found), (!is_freed).then_some(block));
                let freed = freed_block(block.address).map(|it| (it.size, it.site));
                prop_assert_eq!(freed, is_freed.then_some((block.size, block.site)));
                prop_assert!(find(block.address + 16).is_none());
                if !is_freed {
                    prop_assert_eq!(last_from(block.address + block.size / 2, REGION), Some(block));
                }
            }
        }
    }

    #[test]
    fn a_size_may_need_more_than_32_bits() {
        let block = Block::new(
            unused_addresses() + REGION - 16,
            5 << 32,
            Family::New,
            SiteId::of_stack(7),
        );
        insert(block);
        assert_eq!(find(block.address).unwrap().1, block);
    }
}
