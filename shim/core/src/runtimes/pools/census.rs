//! What a check learns of the pools. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::POOLS;
use super::block::Block;
use super::stale::StaleWord;
use crate::events::watchers::Space;
use crate::sys::{Span, spans};
use std::cmp::Reverse;

/// Why a check is incomplete if [`Census::take`] fails.
pub const INTERRUPTED: &str =
    "no block was classified, as the process ended while it was recording a pool's block";

pub struct Census {
    /// In order of address.
    pub on_host: Vec<Piece>,
    /// The same for device and pinned memory.
    pub elsewhere: Vec<Piece>,
    /// The memory in which pools have said that they keep their records.
    pub records: Vec<Span>,
    /// The pointers that were in blocks as they were freed, each with its address.
    pub stale: Vec<(usize, StaleWord)>,
    /// How many blocks have been handed out, by space.
    pub allocs: [u64; Space::ALL.len()],
}

/// A live block. Those that are not slabs do not overlap.
pub struct Piece {
    pub block: Block,
    /// If it is the slab of another pool, its bytes that are in no block of that.
    pub unused: Option<usize>,
}

impl Census {
    /// `None` if the check could not freeze the records.
    pub fn take() -> Option<Self> {
        let pools = POOLS.frozen()?;
        let all = || pools.iter().flat_map(|pools| pools.all.values());
        let blocks = all().flat_map(|pool| pool.blocks.values().copied());
        let blocks = blocks.filter(|block| !block.owner.is_some_and(|it| it.has_ended()));
        let (on_host, elsewhere) = blocks.partition(|it| it.allocation.space == Space::Host);
        let records = all().flat_map(|pool| &pool.records);
        let stale = pools.iter().flat_map(|pools| &pools.stale.words);
        Some(Self {
            stale: stale.map(|(&address, &word)| (address, word)).collect(),
            on_host: nest(on_host),
            elsewhere: nest(elsewhere),
            records: records.map(|(&start, size)| start..start + size).collect(),
            allocs: pools.as_ref().map(|it| it.allocs).unwrap_or_default(),
        })
    }
}

/// Finds the blocks in which others lie. Of two with the same span, the older is the slab.
fn nest(mut blocks: Vec<Block>) -> Vec<Piece> {
    blocks.sort_unstable_by_key(|it| (it.span().start, Reverse(it.span().end), it.serial));
    let (mut pieces, mut around) = (Vec::<Piece>::new(), Vec::<usize>::new());
    for block in blocks {
        let has_ended = |outer: &mut usize| pieces[*outer].block.span().end <= block.span().start;
        while around.pop_if(has_ended).is_some() {}
        if let Some(&outer) = around.last() {
            let outer = &mut pieces[outer];
            let unused = outer.unused.unwrap_or(outer.block.allocation.size);
            outer.unused = Some(unused.saturating_sub(block.allocation.size));
        }
        around.push(pieces.len());
        pieces.push(Piece {
            block,
            unused: None,
        });
    }
    pieces
}

/// The memory that some blocks take up.
pub struct Footprint {
    /// With a byte for each empty block.
    touched: Vec<Span>,
    filled: Vec<Span>,
}

impl Footprint {
    pub fn of(pieces: &[Piece]) -> Self {
        let spans = |least: usize| {
            let blocks = pieces.iter().map(|piece| piece.block);
            let blocks = blocks.filter(|block| block.allocation.size >= least);
            spans::union(blocks.map(|block| block.span()).collect())
        };
        Self {
            touched: spans(0),
            filled: spans(1),
        }
    }

    /// How many bytes of `slab` the blocks take, if any lies in it.
    pub fn bytes_in(&self, slab: &Span) -> Option<usize> {
        let parts = spans::overlapping(&self.filled, slab).iter();
        let bytes = parts.map(|part| spans::overlap(part, slab).len()).sum();
        (!spans::overlapping(&self.touched, slab).is_empty()).then_some(bytes)
    }

    /// So that no other slab at the same addresses counts the blocks again.
    pub fn remove(&mut self, slabs: Vec<Span>) {
        for all in [&mut self.touched, &mut self.filled] {
            *all = spans::subtract(std::mem::take(all), slabs.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::watchers::Allocation;
    use crate::unwind::SiteId;

    fn pieces(blocks: &[(usize, usize)]) -> Vec<Piece> {
        let block = |(&(address, size), serial)| Block {
            allocation: Allocation::on_host(address, size, SiteId::UNKNOWN),
            device: None,
            owner: None,
            is_ignored: false,
            is_annotated: false,
            serial,
            slabs_end: 0,
        };
        nest(blocks.iter().zip(0..).map(block).collect())
    }

    #[test]
    fn a_block_with_others_inside_keeps_only_its_unused_bytes() {
        let found = pieces(&[(100, 100), (100, 40), (100, 40), (150, 10), (200, 0)]);
        let found = found.iter().map(|it| (it.block.serial, it.unused));
        let expected = [(0, Some(50)), (1, Some(0)), (2, None), (3, None), (4, None)];
        assert_eq!(Vec::from_iter(found), expected);
    }

    #[test]
    fn a_slab_is_charged_once_for_each_byte_of_a_block() {
        let mut footprint = Footprint::of(&pieces(&[(100, 40), (100, 8), (190, 20), (300, 0)]));
        assert_eq!(footprint.bytes_in(&(0..200)), Some(50));
        assert_eq!(footprint.bytes_in(&(300..400)), Some(0));
        assert_eq!(footprint.bytes_in(&(210..300)), None);
        footprint.remove(vec![0..150, 180..200]);
        assert_eq!(footprint.bytes_in(&(0..250)), Some(10));
    }
}
