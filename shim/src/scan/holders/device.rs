//! Device blocks and handles, at which paths end. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::track::device::block::Block;
use crate::track::device::ledger;
use leakshim_schema::Resource;
use std::cell::Cell;

pub(super) struct DeviceBlocks {
    /// In order of address, each with the highest end so far and whether it has been reached.
    blocks: Vec<(Block, usize, Cell<bool>)>,
}

impl DeviceBlocks {
    pub fn collect() -> Self {
        let snapshot = ledger::is_in_use().then(ledger::snapshot).flatten();
        let mut all = Vec::new();
        if let Some(snapshot) = snapshot {
            all = snapshot.live;
            all.extend(snapshot.reclaimed.iter().map(|old| old.block));
        }
        all.sort_unstable_by_key(|block| block.value);
        let with_reach = all.into_iter().scan(0, |reach, block| {
            *reach = block.span().end.max(*reach);
            Some((block, *reach, Cell::new(false)))
        });
        Self {
            blocks: with_reach.collect(),
        }
    }

    #[inline(always)]
    pub fn may_hold(&self, word: usize) -> bool {
        let ends = self.blocks.first().zip(self.blocks.last());
        ends.is_some_and(|((first, ..), (_, reach, _))| (first.value..*reach).contains(&word))
    }

    /// Shows `visit` what `word` points to and has not been reached before. A mapping leads on to
    /// its physical memory.
    pub fn reach(&self, word: usize, visit: &mut dyn FnMut(&Block)) {
        let after = self
            .blocks
            .partition_point(|(block, ..)| block.value <= word);
        let earlier = self.blocks[..after].iter().rev();
        for (block, _, is_reached) in earlier.take_while(|(_, reach, _)| *reach > word) {
            if block.span().contains(&word) && !is_reached.replace(true) {
                visit(block);
                if block.resource == Resource::Mapping {
                    self.reach(block.backing, visit);
                }
            }
        }
    }
}
