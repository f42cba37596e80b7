//! Finds the block that a word points into, and keeps each block's reachability. Safe code; runs in a
//! check. It works on the records in place, so a check needs one more byte for each.
#![forbid(unsafe_code)]

mod pooled;

use super::filter::Filter;
use super::tracer::Targets;
use crate::allocator::slabs::{self, Slab};
use crate::heap::slot::Place;
use crate::heap::table::{Entry, Granule, Leaf, REGION};
use crate::heap::{Block, Family, is_cookie_size};
use crate::runtimes::pools::census::Census;
use crate::sys::arch::{ADDRESS_BITS, as_loaded, prefetch};
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use leakshim_schema::Heuristic;
use pooled::Pooled;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A block below this size is found from inside by searching the table backwards.
const NEAR: usize = 256;
/// In a block of up to this many granules, the scan byte of each inner granule holds a *back-offset*:
/// how many granules to step back towards the block's start. A larger block is found in a list.
const MOST_BACK_OFFSETS: usize = 2048;

/// What the scan has found out about a block.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reachability {
    Unreached,
    Possible,
    Reachable,
    /// One of the runtimes' own, which is reachable and not reported.
    Own,
    Indirect,
    Definite,
    /// Reachable through an interior pointer alone.
    ReachableBy(Heuristic),
}

const BY_CODE: [Reachability; 10] = [
    Reachability::Unreached,
    Reachability::Possible,
    Reachability::Reachable,
    Reachability::Own,
    Reachability::Indirect,
    Reachability::Definite,
    Reachability::ReachableBy(Heuristic::StdString),
    Reachability::ReachableBy(Heuristic::Length64),
    Reachability::ReachableBy(Heuristic::NewArray),
    Reachability::ReachableBy(Heuristic::MultipleInheritance),
];

const FIRST_BACK_OFFSET: u8 = 16;
/// Back-offsets give a distance below this exactly, and a greater one as a power of two.
const EXACT: usize = 224;

/// The back-offset for each distance from a block's start.
static BACK_OFFSETS: [u8; MOST_BACK_OFFSETS] = {
    let (mut all, mut distance) = ([0; MOST_BACK_OFFSETS], 1);
    while distance < MOST_BACK_OFFSETS {
        let code = if distance < EXACT {
            distance
        } else {
            EXACT + distance.ilog2() as usize
        };
        all[distance] = FIRST_BACK_OFFSET + code as u8;
        distance += 1;
    }
    all
};

/// How far back a scan byte points, if it is a back-offset.
#[inline(always)]
fn back_offset(reachability: u8) -> Option<usize> {
    let code = usize::from(reachability.checked_sub(FIRST_BACK_OFFSET)?);
    Some(if code < EXACT {
        code
    } else {
        1 << (code - EXACT)
    })
}

#[derive(Clone, Copy)]
pub struct BlockRef {
    pub block: Block,
    reachability: &'static AtomicU8,
}

impl BlockRef {
    #[inline(always)]
    fn at(leaf: Leaf, index: usize) -> Option<Self> {
        let block = leaf.block(index)?;
        let reachability = &leaf.scan_bytes()[index];
        Some(Self {
            block,
            reachability,
        })
    }

    #[inline(always)]
    fn in_slab(place: Place) -> Option<Self> {
        Some(Self {
            block: place.live_block()?,
            reachability: place.slot.scan_byte(),
        })
    }

    fn in_pool((block, reachability): pooled::Entry) -> Self {
        Self {
            block,
            reachability,
        }
    }

    #[inline(always)]
    pub fn reachability(&self) -> Reachability {
        // A thread that could not be stopped may have put a block where a back-offset is.
        let known = BY_CODE.get(usize::from(self.reachability.load(Relaxed)));
        known.copied().unwrap_or(Reachability::Reachable)
    }

    #[inline(always)]
    pub fn set(&self, reachability: Reachability) {
        let code = BY_CODE.iter().position(|&known| known == reachability);
        self.reachability.store(code.unwrap_or(0) as u8, Relaxed);
    }

    /// An empty block is held by a pointer to its address.
    #[inline(always)]
    fn holds(&self, word: usize) -> bool {
        word.wrapping_sub(self.block.address) < self.block.size.max(1)
    }
}

/// The address in a word whose top bits may be a tag, as in a lock-free list or a NaN-boxed value.
#[inline(always)]
pub fn untagged(word: usize) -> usize {
    word % (1 << ADDRESS_BITS)
}

/// Whether a word with a tag counts as a pointer to a block at `start`, given that it points into it.
///
/// The low bits of a `double` are random, so a gigabyte of them would point somewhere into most lost
/// megabytes. So the word must point near the start, and more so where a 32-bit integer could.
/// That is not asked of a tag that the processor itself ignores.
pub fn is_plausible_with_tag(word: usize, start: usize) -> bool {
    match start >> 32 {
        0 => untagged(word) - start < WORD,
        _ => untagged(word) - start < 256 || as_loaded(word) == untagged(word),
    }
}

pub struct Blocks<'a> {
    memory: &'a dyn Memory,
    granule: Granule,
    /// The stretches of the table that have ever been written, in order of address.
    stretches: Vec<(Leaf, Range<usize>)>,
    /// Those that have no back-offsets and are not [`NEAR`], in order of address.
    large: Vec<Span>,
    pooled: Pooled,
    filter: Filter,
}

impl<'a> Blocks<'a> {
    pub fn index(memory: &'a dyn Memory, leaves: Vec<Leaf>) -> Self {
        let mut index = Self {
            memory,
            granule: Granule::chosen(),
            stretches: Vec::new(),
            large: Vec::new(),
            pooled: Pooled::default(),
            filter: Filter::default(),
        };
        for leaf in leaves {
            // An earlier check may have left its results behind.
            leaf.clear_scan_bytes();
            let entries = leaf.entry_memory();
            let position = |address| (address - entries.start) / size_of::<Entry>();
            let parts = memory.written_parts(entries.clone()).into_iter();
            index
                .stretches
                .extend(parts.map(|part| (leaf, position(part.start)..position(part.end))));
        }
        Slab::all().for_each(Slab::clear_scan_bytes);
        let mut large = Vec::new();
        for (leaf, stretch) in &index.stretches {
            for block in leaf.large_blocks(stretch.clone()) {
                // The next block may start in the last granule, so that one is left alone.
                let first = leaf.index_of(block.address);
                let count = (block.address % index.granule.bytes() + block.size - 1)
                    / index.granule.bytes();
                match leaf
                    .scan_bytes()
                    .get(first..=first + count)
                    .filter(|_| count <= MOST_BACK_OFFSETS)
                {
                    Some(scan_bytes) => {
                        let inside = scan_bytes[..count].iter().zip(&BACK_OFFSETS).skip(1);
                        inside.for_each(|(reachability, &offset)| {
                            reachability.store(offset, Relaxed)
                        });
                    }
                    None => large.push(block.span()),
                }
            }
        }
        index.large = large;
        index.make_filter();
        index
    }

    /// Puts the pools' blocks in the place of their slabs. The error says why the check is incomplete.
    pub fn add_pooled(&mut self, census: &Census) -> Result<(), &'static str> {
        let allocated = |address| Some(self.find_allocated(address)?.block);
        self.pooled = Pooled::new(census, allocated)
            .ok_or("no block was classified, as there was no address space left for the pools'")?;
        self.make_filter();
        Ok(())
    }

    pub fn pooled(&self) -> &Pooled {
        &self.pooled
    }

    fn make_filter(&mut self) {
        let step = self.granule.bytes();
        let listed = self.stretches.iter().map(|(leaf, stretch)| {
            // A block that starts in the stretch may run on past it.
            leaf.start + stretch.start * step
                ..leaf.start + (stretch.end + MOST_BACK_OFFSETS + 1) * step
        });
        let slabs = Some(slabs::span()).filter(|span| !span.is_empty());
        let others = self.large.iter().cloned().chain(self.pooled.block_spans());
        self.filter = Filter::admitting(listed.chain(slabs).chain(others));
    }

    /// Shows every block to `visit`: the shim's own heap's, the forwarded and then the pools', each in
    /// order of address.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(BlockRef)) {
        let mut unless_carved = |found: BlockRef| {
            if !self.pooled.is_in_slab(found.block.address) {
                visit(found);
            }
        };
        Place::for_each(|place| {
            BlockRef::in_slab(place)
                .into_iter()
                .for_each(&mut unless_carved)
        });
        self.for_each_forwarded(unless_carved);
        let pooled = self.pooled.blocks.iter().copied();
        pooled.map(BlockRef::in_pool).for_each(visit);
    }

    #[inline(always)]
    pub fn for_each_forwarded(&self, mut visit: impl FnMut(BlockRef)) {
        for (leaf, stretch) in &self.stretches {
            leaf.starts(stretch.clone())
                .filter_map(|index| BlockRef::at(*leaf, index))
                .for_each(&mut visit);
        }
    }

    /// Lets another traversal start afresh.
    pub fn reset(&self) {
        self.for_each(|found| found.set(Reachability::Unreached));
    }

    /// The forwarded blocks that start in `span`, and the one that reaches into it.
    pub fn touching(&self, span: &Span) -> Vec<Block> {
        let address = |leaf: &Leaf, index| leaf.start + index * self.granule.bytes();
        let first = self
            .stretches
            .partition_point(|(leaf, stretch)| address(leaf, stretch.end) <= span.start);
        let stretches = self.stretches[first..].iter();
        let stretches =
            stretches.take_while(|(leaf, stretch)| address(leaf, stretch.start) < span.end);
        let inside = stretches.flat_map(|(leaf, stretch)| {
            let position = |bound: usize| bound.saturating_sub(leaf.start) / self.granule.bytes();
            let indices =
                stretch.start.max(position(span.start))..stretch.end.min(position(span.end) + 1);
            indices.filter_map(|index| leaf.block(index))
        });
        inside
            .chain(self.find_allocated(span.start).map(|found| found.block))
            .collect()
    }

    /// Whether `span` is an allocator's or a pool's memory, in which it has handed out a block.
    pub fn has_any_in(&self, span: &Span) -> bool {
        let is_inside = |block: &Block| span.contains(&block.address);
        self.touching(span).iter().any(is_inside) || self.pooled.has_any_in(span)
    }

    /// The block that `word` holds.
    #[inline(always)]
    pub fn find(&self, word: usize) -> Option<BlockRef> {
        match self.pooled.is_empty() {
            true => self.find_allocated(word),
            false => self.find_among_pools(word),
        }
    }

    #[inline(never)]
    fn find_among_pools(&self, word: usize) -> Option<BlockRef> {
        match self.pooled.around(untagged(word)).map(BlockRef::in_pool) {
            Some(found) => {
                Some(found).filter(|it| it.holds(word) || self.holds_in_other_form(word, it))
            }
            None if self.pooled.is_in_slab(untagged(word)) => None,
            None => self.find_allocated(word),
        }
    }

    /// The same among malloc's blocks alone.
    #[inline(always)]
    pub(super) fn find_allocated(&self, word: usize) -> Option<BlockRef> {
        let address = untagged(word);
        let found = if slabs::contains(address) {
            BlockRef::in_slab(Place::around(address)?)?
        } else {
            let here = self.starting_near(address);
            let here = here.filter(|found| found.block.address <= address);
            here.or_else(|| self.starting_before(address))?
        };
        (found.holds(word) || self.holds_in_other_form(word, &found)).then_some(found)
    }

    /// The two pointers that Memcheck overlooks: one with a tag, and the result of `new T[0]`,
    /// which points just past a block that has only the array's length.
    #[inline(never)]
    fn holds_in_other_form(&self, word: usize, found: &BlockRef) -> bool {
        let Block {
            address,
            size,
            family,
            ..
        } = found.block;
        if word != untagged(word) {
            return found.holds(untagged(word)) && is_plausible_with_tag(word, address);
        }
        // An operator of the program's own, or a statically linked one, calls malloc.
        let may_be_array = family.is_array() || family == Family::Malloc && size == WORD;
        word == address + size
            && may_be_array
            && is_cookie_size(size)
            && address.is_multiple_of(size)
            && self.memory.words(word - WORD) == Some([0])
    }

    #[inline(always)]
    fn starting_near(&self, address: usize) -> Option<BlockRef> {
        let leaf = Leaf::of(address, self.granule)?;
        BlockRef::at(leaf, leaf.index_of(address))
    }

    /// The last block that starts before the granule of `word`, if it could reach that far.
    #[inline(never)]
    fn starting_before(&self, word: usize) -> Option<BlockRef> {
        let step = self.granule.bytes();
        let near = match Leaf::of(word, self.granule).filter(|_| word % REGION >= NEAR) {
            Some(leaf) => start_before(leaf, leaf.index_of(word), NEAR / step),
            // The block may start in the region before, in which case it has no back-offsets.
            None => (1..=NEAR / step)
                .find_map(|back| self.starting_near(word.wrapping_sub(back * step))),
        };
        near.or_else(|| {
            let after = self.large.partition_point(|span| span.start <= word);
            let span = self.large[..after]
                .last()
                .filter(|span| span.contains(&word))?;
            self.starting_near(span.start)
        })
    }
}

impl Targets for Blocks<'_> {
    #[inline(always)]
    fn may_hold(&self, word: usize) -> bool {
        self.filter.admits(untagged(word))
    }

    /// Starts to load what [`Blocks::find`] will need.
    #[inline(always)]
    fn prefetch(&self, word: usize) {
        if let Some((slot, _)) = Slab::slot_at(word) {
            prefetch(slot.record.as_ptr() as usize);
            prefetch(slot.scan_byte().as_ptr() as usize);
        } else if let Some(leaf) = Leaf::of(word, self.granule) {
            let index = leaf.index_of(word);
            prefetch(leaf.entry_memory().start + index * size_of::<Entry>());
            prefetch(leaf.scan_bytes().as_ptr() as usize + index);
        }
    }
}

/// The block to which a back-offset before `index` leads, or the last to start within `reach` of it.
#[inline(always)]
fn start_before(leaf: Leaf, index: usize, reach: usize) -> Option<BlockRef> {
    let mut last = index - 1;
    while let Some(distance) = back_offset(leaf.scan_bytes()[last].load(Relaxed)) {
        last -= distance;
    }
    let mut candidates = (last.saturating_sub(reach - 1)..=last).rev();
    BlockRef::at(
        leaf,
        candidates.find(|&index| leaf.entry(index).starts_block())?,
    )
}
