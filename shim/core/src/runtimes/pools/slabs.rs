//! Keeps the live figures from counting a slab as well as the blocks inside it. Safe code; runs under
//! the pools' lock, and only if a watcher keeps such figures.
//!
//! A slab leaves the figures when its first block is handed out, and comes back when its last is
//! released. So blocks that pile up make one site grow, their own. Empty slabs that pile up are
//! seen too.
#![forbid(unsafe_code)]

use super::block::Block;
use crate::events::watchers::{Allocation, Space};
use crate::heap::records;
use crate::runtimes::cuda;
use crate::sys::Span;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Where a search has found no slab, none is made again within this many bytes.
const SLABLESS_GRAIN: usize = 64 << 10;

struct Slab {
    allocation: Allocation,
    end: usize,
    blocks: usize,
}

/// Those that have live blocks, by their start.
#[derive(Default)]
pub struct Slabs(BTreeMap<usize, Slab>);

/// Both searches are slow.
fn search(space: Space, address: usize) -> Option<(Span, Allocation)> {
    if space != Space::Host {
        return cuda::records::memory_around(address);
    }
    let block = records::may_be_in_block(address).then(|| records::find_around(address))??;
    Some((block.span(), block.into())).filter(|(span, _)| !span.is_empty())
}

impl Slabs {
    fn start_of_known(&self, address: usize) -> Option<usize> {
        let (&start, slab) = self.0.range(..=address).next_back()?;
        (address < slab.end).then_some(start)
    }

    /// Counts a new block in each slab under it: virtual memory can be mapped from several. Adds
    /// those that were empty to `filled`, and returns the end of the last. `slabless` remembers
    /// where the block's pool has memory of another kind.
    pub fn enter(
        &mut self,
        block: &Block,
        slabless: &mut FxHashSet<usize>,
        filled: &mut Vec<Allocation>,
    ) -> usize {
        let (span, mut end) = (block.span(), 0);
        while end < span.end {
            let address = span.start.max(end);
            if let Some((_, slab)) = self.0.range_mut(..=address).next_back()
                && address < slab.end
            {
                (slab.blocks, end) = (slab.blocks + 1, slab.end);
                continue;
            }
            let grain = address / SLABLESS_GRAIN;
            let found =
                (!slabless.contains(&grain)).then(|| search(block.allocation.space, address));
            let Some((found, allocation)) = found.flatten() else {
                slabless.insert(grain);
                break;
            };
            filled.push(allocation);
            end = found.end;
            let slab = Slab {
                allocation,
                end,
                blocks: 1,
            };
            self.0.insert(found.start, slab);
        }
        end
    }

    /// Undoes [`Self::enter`], and adds the slabs that are now empty to `emptied`.
    pub fn leave(&mut self, block: &Block, emptied: &mut Vec<Allocation>) {
        let mut address = block.allocation.address;
        while address < block.slabs_end
            && let Some(start) = self.start_of_known(address)
            && let Some(slab) = self.0.get_mut(&start)
        {
            (slab.blocks, address) = (slab.blocks - 1, slab.end);
            if slab.blocks == 0 {
                emptied.push(slab.allocation);
                self.0.remove(&start);
            }
        }
    }

    pub fn keep_only(&mut self, space: Space) {
        self.0.retain(|_, slab| slab.allocation.space == space);
    }
}
