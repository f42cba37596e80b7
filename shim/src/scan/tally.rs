//! Adds blocks up by stack and verdict. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Mark;
use crate::track::table::Block;
use crate::unwind::StackId;
use leakshim_schema::{Kind, Record};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Sum {
    bytes: u64,
    blocks: u64,
    indirect_bytes: u64,
}

#[derive(Default)]
pub struct Tally {
    pub allocs: u64,
    pub bytes_allocated: u64,
    sums: FxHashMap<(StackId, Mark), Sum>,
}

impl Tally {
    #[inline(always)]
    pub(super) fn add(&mut self, block: &Block, mark: Mark, indirect_bytes: u64) {
        let key = (block.stack, mark);
        // A plain lookup is much quicker than an entry, and nearly always succeeds.
        let sum = match self.sums.get_mut(&key) {
            Some(sum) => sum,
            None => self.sums.entry(key).or_default(),
        };
        sum.bytes += block.size as u64;
        sum.blocks += 1;
        sum.indirect_bytes += indirect_bytes;
    }

    pub(super) fn withdraw(&mut self, block: &Block, mark: Mark, indirect_bytes: u64) {
        let sum = self.sums.entry((block.stack, mark)).or_default();
        // A thread that could not be stopped may have replaced the block in the meantime.
        sum.bytes = sum.bytes.saturating_sub(block.size as u64);
        sum.blocks = sum.blocks.saturating_sub(1);
        sum.indirect_bytes = sum.indirect_bytes.saturating_sub(indirect_bytes);
    }

    /// Each record with its stack, which it does not yet name.
    pub fn records(&self) -> impl Iterator<Item = (StackId, Record)> {
        let sums = self.sums.iter().filter(|(_, sum)| sum.blocks > 0);
        sums.map(|(&(stack, mark), sum)| {
            let (kind, heuristic) = match mark {
                Mark::Reachable | Mark::Own => (Kind::Reachable, None),
                Mark::ReachableBy(heuristic) => (Kind::Reachable, Some(heuristic)),
                Mark::Possible => (Kind::Possible, None),
                Mark::Indirect => (Kind::Indirect, None),
                Mark::Definite | Mark::Unreached => (Kind::Definite, None),
            };
            let record = Record {
                kind,
                heuristic,
                bytes: sum.bytes,
                blocks: sum.blocks,
                indirect_bytes: sum.indirect_bytes,
                ..Record::default()
            };
            (stack, record)
        })
    }
}
