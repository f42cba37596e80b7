//! Shares free memory out among the live blocks that keep it resident. Safe code; runs in a check.
//!
//! glibc gives memory back only from the top of a heap, so a gap is pinned by the run of blocks just
//! above it. Other allocators give back single pages, which the blocks on them pin. Any one block
//! would be enough, so each gets an equal share.

use crate::heap::Block;
use crate::unwind::SiteId;
use leakshim_schema::Amount;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A gap of less than this share of the one below does not end a run of blocks.
const SLIGHT: usize = 8;
/// Enough to add up the stacks of the few lines that a report names.
const MOST_SITES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pinning {
    pub live: Amount,
    pub pinned: u64,
}

/// Is shown gaps and blocks in order of address.
#[derive(Default)]
pub struct Pins {
    /// The free bytes that the present run pins.
    free: usize,
    run: FxHashMap<SiteId, Amount>,
    sites: FxHashMap<SiteId, Pinning>,
    /// The free bytes that no run followed.
    pub unpinned: usize,
}

impl Pins {
    /// Free memory that the next blocks pin.
    pub fn gap(&mut self, bytes: usize) {
        if bytes > self.free / SLIGHT && !self.run.is_empty() {
            self.end_run();
        }
        self.free += bytes;
    }

    /// More free memory that the present run pins.
    pub fn widen(&mut self, bytes: usize) {
        self.free += bytes;
    }

    pub fn block(&mut self, block: &Block) {
        let (bytes, blocks) = (block.size as u64, 1);
        *self.run.entry(block.site.unscoped()).or_default() += Amount { bytes, blocks };
    }

    pub fn end_run(&mut self) {
        let free = std::mem::take(&mut self.free);
        let count: u64 = self.run.values().map(|live| live.blocks).sum();
        if count == 0 {
            self.unpinned += free;
        }
        for (site, live) in self.run.drain() {
            let pinned = (free as u128 * u128::from(live.blocks) / u128::from(count)) as u64;
            // Blocks that take more room than they pin are a heap in use, and no fragmentation.
            if pinned > live.bytes {
                let sum = self.sites.entry(site).or_default();
                sum.live += live;
                sum.pinned += pinned;
            }
        }
        // Draining takes as long as the map was ever large.
        self.run.shrink_to(16);
    }

    /// Those that pin most, in order.
    pub fn chief(self) -> Vec<(SiteId, Pinning)> {
        let mut sites = Vec::from_iter(self.sites);
        sites.sort_unstable_by_key(|&(site, sum)| (Reverse(sum.pinned), site));
        sites.truncate(MOST_SITES);
        sites
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::Family;

    /// Each step is a gap, and then a block of a site and a size. Returns each site's pinned bytes.
    fn pinned(steps: &[(usize, u32, usize)]) -> Vec<(u32, u64)> {
        let mut pins = Pins::default();
        for &(gap, site, size) in steps {
            pins.gap(gap);
            pins.block(&Block::new(0, size, Family::Malloc, SiteId::of_stack(site)));
        }
        pins.end_run();
        let chief = pins.chief().into_iter();
        chief.map(|(site, sum)| (site.0, sum.pinned)).collect()
    }

    #[test]
    fn the_run_above_a_gap_shares_it_and_the_block_below_has_no_part() {
        let steps = [(0, 1, 8), (9000, 2, 8), (0, 3, 8), (0, 3, 8), (2000, 4, 8)];
        assert_eq!(pinned(&steps), [(3, 6000), (2, 3000), (4, 2000)]);
    }

    #[test]
    fn a_slight_gap_does_not_end_a_run() {
        assert_eq!(pinned(&[(9000, 1, 8), (32, 2, 8)]), [(1, 4516), (2, 4516)]);
    }

    #[test]
    fn blocks_that_are_larger_than_their_gaps_are_not_named() {
        assert_eq!(pinned(&[(100, 1, 500), (100, 1, 500)]), []);
    }
}
