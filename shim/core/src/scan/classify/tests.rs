//! Small heaps in a plain array.

use super::*;
use crate::heap::table::{self, Granule, Leaf, REGION};
use crate::heap::{Block, Family};
use crate::scan::roots::Source;
use crate::scan::tally::Cycle;
use crate::sys::WORD;
use crate::sys::arch::{ADDRESS_BITS, as_loaded};
use crate::sys::testing::{Array, seeded, unused_addresses};
use crate::unwind::SiteId;
use leakshim_schema::{Heuristic, Kind};
use proptest::collection::vec;
use proptest::prelude::*;

/// Block `n` starts `n` times this far into the heap, and has site `n + 1`.
const SPACING: usize = 1024;

struct Heap {
    memory: Array,
    blocks: Vec<Block>,
    roots: Roots,
}

impl Heap {
    fn of(sizes: &[usize]) -> Self {
        Self::at(unused_addresses(), sizes)
    }

    fn at(start: usize, sizes: &[usize]) -> Self {
        let memory = Array::zeroed(start, sizes.len() * SPACING);
        let block = |(index, &size): (usize, &usize)| {
            let address = memory.start + index * SPACING;
            Block::new(
                address,
                size,
                Family::NewArray,
                SiteId::of_stack(index as u32 + 1),
            )
        };
        let blocks: Vec<Block> = sizes.iter().enumerate().map(block).collect();
        blocks.iter().copied().for_each(table::insert);
        Self {
            memory,
            blocks,
            roots: Roots::default(),
        }
    }

    fn address(&self, block: usize) -> usize {
        self.blocks[block].address
    }

    fn store(&mut self, block: usize, slot: usize, value: usize) {
        self.memory.set(self.address(block) + slot * WORD, value);
    }

    fn add_root(&mut self, trust: Trust, value: usize) {
        self.roots
            .add(Source::Thread(0), trust, vec![value], Vec::new());
    }

    fn tally(&self) -> Tally {
        let leaf = Leaf::of(self.memory.start, Granule::chosen()).unwrap();
        let (blocks, mut tally) = (Blocks::index(&self.memory, vec![leaf]), Tally::default());
        classify(
            &self.memory,
            &blocks,
            &Sites::default(),
            &self.roots,
            &mut tally,
        );
        tally
    }

    /// Each block's record.
    fn classify(&self) -> Vec<leakshim_schema::Record> {
        let mut records: Vec<_> = self.tally().records().collect();
        records.sort_by_key(|(site, ..)| *site);
        assert_eq!(records.len(), self.blocks.len());
        let with_owner = |(_, owner, record): (_, Option<SiteId>, _)| leakshim_schema::Record {
            owner: owner.map(|site| site.0),
            ..record
        };
        records.into_iter().map(with_owner).collect()
    }

    fn kinds(&self) -> Vec<Kind> {
        self.classify().iter().map(|record| record.kind).collect()
    }
}

#[test]
fn the_oldest_block_of_a_lost_cycle_leads_it() {
    let mut heap = Heap::of(&[16, 32, 48]);
    for block in 0..3 {
        heap.store(block, 0, heap.address((block + 1) % 3));
    }
    assert_eq!(
        heap.kinds(),
        [Kind::Definite, Kind::Indirect, Kind::Indirect]
    );
    assert_eq!(heap.classify()[0].indirect_bytes, 80);
}

#[test]
fn the_highest_addresses_are_followed_with_a_tag_or_without() {
    let mut heap = Heap::at((1 << ADDRESS_BITS) - REGION, &[32, 32, 32, 1000]);
    heap.add_root(Trust::All, heap.address(0));
    heap.store(0, 0, heap.address(1) | 0xa5 << 56);
    // This differs from the third block's address only in its highest bit.
    heap.store(0, 1, heap.address(2) ^ 1 << (ADDRESS_BITS - 1));
    // Far into a block, a tag counts only where the processor can load through it.
    let inner = (heap.address(3) + 600) | 0xa5 << 56;
    heap.store(0, 2, inner);
    let last = match as_loaded(inner) == inner {
        true => Kind::Definite,
        false => Kind::Possible,
    };
    assert_eq!(
        heap.kinds(),
        [Kind::Reachable, Kind::Possible, Kind::Definite, last]
    );
}

#[test]
fn a_later_lost_block_takes_over_what_an_earlier_one_led() {
    let mut heap = Heap::of(&[16, 32, 48]);
    heap.store(0, 0, heap.address(1));
    heap.store(2, 0, heap.address(0));
    assert_eq!(
        heap.kinds(),
        [Kind::Indirect, Kind::Indirect, Kind::Definite]
    );
    assert_eq!(heap.classify()[2].indirect_bytes, 48);
    let owners = heap.classify().into_iter().map(|record| record.owner);
    assert_eq!(Vec::from_iter(owners), [Some(3), Some(3), None]);
}

#[test]
fn a_cycle_has_only_the_blocks_that_lead_back_to_its_start() {
    let mut heap = Heap::of(&[32; 5]);
    // Block 3 hangs off the ring, and block 4 points back only into the middle of block 0.
    for (block, slot, target) in [(0, 0, 1), (1, 0, 2), (2, 0, 0), (1, 1, 3), (0, 1, 4)] {
        heap.store(block, slot, heap.address(target));
    }
    heap.store(4, 0, heap.address(0) + WORD);
    let ring = Cycle {
        members: [1, 2, 3].map(SiteId::of_stack).into(),
        blocks: 3,
        links: 3,
    };
    assert_eq!(heap.tally().cycles, [ring]);
    heap.store(2, 0, 0);
    assert_eq!(heap.tally().cycles, []);
}

#[test]
fn memchecks_heuristics_make_an_interior_pointer_count() {
    // The first words of the block, the pointer's offset, and the reason.
    for (words, offset, heuristic) in [
        ([5, 39], 24, Some(Heuristic::StdString)),
        ([56, 0], 8, Some(Heuristic::Length64)),
        ([7, 0], 8, Some(Heuristic::NewArray)),
        ([5, 0], 8, None),
    ] {
        let mut heap = Heap::of(&[64]);
        (0..2).for_each(|slot| heap.store(0, slot, words[slot]));
        heap.add_root(Trust::All, heap.address(0) + offset);
        let record = &heap.classify()[0];
        let kind = heuristic.map_or(Kind::Possible, |_| Kind::Reachable);
        assert_eq!((record.kind, record.heuristic), (kind, heuristic));
    }
}

#[test]
fn pointers_with_tags_and_to_empty_arrays_hold_their_blocks() {
    let mut heap = Heap::of(&[1000, 1000, 8, 24]);
    heap.add_root(Trust::All, heap.address(0) | 0xbeef << 48);
    heap.add_root(Trust::All, (heap.address(1) + 600) | 0x3ff0 << 48);
    heap.add_root(Trust::All, heap.address(2) + 8);
    heap.add_root(Trust::All, heap.address(3) + 24);
    assert_eq!(
        heap.kinds(),
        [
            Kind::Possible,
            Kind::Definite,
            Kind::Reachable,
            Kind::Definite
        ]
    );
}

#[test]
fn a_root_holds_only_what_it_is_trusted_to() {
    let mut heap = Heap::of(&[64; 3]);
    heap.add_root(Trust::StartsOnly, heap.address(0));
    heap.add_root(Trust::StartsOnly, heap.address(1) + 16);
    heap.add_root(Trust::RuntimeBlocks, heap.address(2));
    assert_eq!(
        heap.kinds(),
        [Kind::Reachable, Kind::Definite, Kind::Definite]
    );
}

/// From a block or, with `None`, a root; to a block; and whether it points to that one's start.
type Pointer = (Option<usize>, usize, bool);

fn reached(from: Option<usize>, pointers: &[Pointer], starts_only: bool) -> Vec<usize> {
    let (mut reached, mut pending) = (Vec::new(), vec![from]);
    while let Some(holder) = pending.pop() {
        for &(from, to, is_start) in pointers {
            if from == holder && (is_start || !starts_only) && !reached.contains(&to) {
                reached.push(to);
                pending.push(Some(to));
            }
        }
    }
    reached
}

const COUNT: usize = 10;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn verdicts_follow_memchecks_definitions(
        sizes in vec(160..1000_usize, COUNT),
        pointers in vec((prop::option::weighted(0.85, 0..COUNT), 0..COUNT, prop::bool::weighted(0.7)), 0..20),
    ) {
        let mut heap = Heap::of(&sizes);
        for (slot, &(from, to, is_start)) in pointers.iter().enumerate() {
            // No heuristic explains an odd address.
            let value = heap.address(to) + if is_start { 0 } else { (sizes[to] - 2) | 1 };
            match from {
                Some(from) => heap.store(from, slot, value),
                None => heap.add_root(Trust::All, value),
            }
        }
        let (reachable, held) = (reached(None, &pointers, true), reached(None, &pointers, false));
        // Each lost block in turn claims all that it leads to, but not through what is already claimed.
        let mut claimed = held.clone();
        for leader in 0..COUNT {
            if !claimed.contains(&leader) {
                let is_open = |(_, to, _): &Pointer| *to != leader && !claimed.contains(to);
                let open: Vec<Pointer> = pointers.iter().copied().filter(is_open).collect();
                claimed.extend(reached(Some(leader), &open, false));
            }
        }
        let expected = (0..COUNT).map(|block| match () {
            () if reachable.contains(&block) => Kind::Reachable,
            () if held.contains(&block) => Kind::Possible,
            () if claimed.contains(&block) => Kind::Indirect,
            () => Kind::Definite,
        });
        prop_assert_eq!(heap.kinds(), Vec::from_iter(expected));

        let records = heap.classify();
        let indirect = records.iter().filter(|record| record.kind == Kind::Indirect);
        let credited: u64 = records.iter().map(|record| record.indirect_bytes).sum();
        prop_assert_eq!(credited, indirect.map(|record| record.bytes).sum::<u64>());
    }
}
