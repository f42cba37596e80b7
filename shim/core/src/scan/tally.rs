//! Adds blocks up by site and verdict. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Reachability;
use crate::heap::Block;
use crate::unwind::SiteId;
use leakshim_schema::{Kind, Record};
use rustc_hash::FxHashMap;

const RECENT: usize = 512;

#[derive(Default)]
struct Sum {
    bytes: u64,
    blocks: u64,
    indirect_bytes: u64,
}

/// As the dump's `Cycle`, with the shim's own ids.
#[derive(Debug, PartialEq)]
pub struct Cycle {
    pub members: Vec<SiteId>,
    pub blocks: u32,
    pub links: u32,
}

#[derive(Default)]
pub struct Tally {
    pub allocs: u64,
    pub bytes_allocated: u64,
    pub cycles: Vec<Cycle>,
    /// Indirectly lost blocks, by their own site and their owner's. They are not in `sums`.
    owned: FxHashMap<(SiteId, SiteId), Sum>,
    sums: Vec<(SiteId, Reachability, Sum)>,
    positions: FxHashMap<(SiteId, Reachability), usize>,
    /// By the low bits of a stack's id, the position that was last used for it.
    recent: Vec<usize>,
}

impl Tally {
    #[inline(always)]
    fn sum(&mut self, site: SiteId, reachability: Reachability) -> &mut Sum {
        let is_right = |&at: &usize| {
            self.sums
                .get(at)
                .is_some_and(|sum| (sum.0, sum.1) == (site, reachability))
        };
        let guess = self.recent.get(site.0 as usize % RECENT).copied();
        let position = guess
            .filter(is_right)
            .unwrap_or_else(|| self.look_up(site, reachability));
        &mut self.sums[position].2
    }

    #[inline(never)]
    fn look_up(&mut self, site: SiteId, reachability: Reachability) -> usize {
        let position = *self
            .positions
            .entry((site, reachability))
            .or_insert(self.sums.len());
        if position == self.sums.len() {
            self.sums.push((site, reachability, Sum::default()));
        }
        self.recent.resize(RECENT, 0);
        self.recent[site.0 as usize % RECENT] = position;
        position
    }

    #[inline(always)]
    pub(super) fn add(&mut self, block: &Block, reachability: Reachability, indirect_bytes: u64) {
        let sum = self.sum(block.site, reachability);
        sum.bytes += block.size as u64;
        sum.blocks += 1;
        sum.indirect_bytes += indirect_bytes;
    }

    pub(super) fn withdraw(
        &mut self,
        block: &Block,
        reachability: Reachability,
        indirect_bytes: u64,
    ) {
        let sum = self.sum(block.site, reachability);
        // A thread that could not be stopped may have replaced the block in the meantime.
        sum.bytes = sum.bytes.saturating_sub(block.size as u64);
        sum.blocks = sum.blocks.saturating_sub(1);
        sum.indirect_bytes = sum.indirect_bytes.saturating_sub(indirect_bytes);
    }

    /// For a block that has been added as indirectly lost.
    pub(super) fn set_owner(&mut self, block: &Block, owner: SiteId) {
        self.withdraw(block, Reachability::Indirect, 0);
        let sum = self.owned.entry((block.site, owner)).or_default();
        sum.bytes += block.size as u64;
        sum.blocks += 1;
    }

    /// Each record with its own site and its owner's, which it does not yet name.
    pub fn records(&self) -> impl Iterator<Item = (SiteId, Option<SiteId>, Record)> {
        let sums = self.sums.iter().filter(|(.., sum)| sum.blocks > 0);
        let sums = sums.map(|(site, reachability, sum)| (*site, *reachability, sum, None));
        let owned = self.owned.iter();
        let owned =
            owned.map(|(&(site, owner), sum)| (site, Reachability::Indirect, sum, Some(owner)));
        sums.chain(owned).map(|(site, reachability, sum, owner)| {
            let (kind, heuristic) = match reachability {
                Reachability::Reachable | Reachability::Own => (Kind::Reachable, None),
                Reachability::ReachableBy(heuristic) => (Kind::Reachable, Some(heuristic)),
                Reachability::Possible => (Kind::Possible, None),
                Reachability::Indirect => (Kind::Indirect, None),
                Reachability::Definite | Reachability::Unreached => (Kind::Definite, None),
            };
            let record = Record {
                kind,
                heuristic,
                bytes: sum.bytes,
                blocks: sum.blocks,
                indirect_bytes: sum.indirect_bytes,
                ..Record::default()
            };
            (site, owner, record)
        })
    }
}
