//! How the lost blocks hang together: which definitely lost block leads to each of the others, and
//! which form cycles. Safe code; runs in a check, once every block has its verdict.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Blocks, Reachability};
use super::flood_fill::FloodFill;
use super::sites::{AllocatedBy, Sites};
use super::tally::{Cycle, Tally};
use crate::heap::Block;
use rustc_hash::{FxHashMap, FxHashSet};

/// The search for cycles reads at most this many blocks from one start, and from all together.
const MAX_BLOCKS_EACH: usize = 1 << 16;
const MAX_BLOCKS: usize = 1 << 19;

/// Those of the blocks at these addresses that are still definitely lost, in the order in which the
/// classification took them.
fn leaders(blocks: &Blocks, addresses: impl Iterator<Item = usize>) -> Vec<Block> {
    let found = addresses.filter_map(|address| blocks.find(address));
    let found = found.filter(|found| found.reachability() == Reachability::Definite);
    let mut leaders: Vec<Block> = found.map(|found| found.block).collect();
    leaders.sort_unstable_by_key(|block| (block.site.unscoped(), block.address));
    leaders
}

/// Counts each indirectly lost block under its owner's site. `candidates` has the address of every
/// definitely lost block that leads to another.
///
/// This takes a second traversal, since during the first any leader may still be taken over.
pub(super) fn find_owners(
    flood: &mut FloodFill<'_>,
    blocks: &Blocks,
    sites: &Sites,
    candidates: impl Iterator<Item = usize>,
    tally: &mut Tally,
) {
    let leaders = leaders(blocks, candidates);
    if leaders.is_empty() {
        return;
    }
    blocks.for_each(|found| {
        if found.reachability() == Reachability::Indirect {
            found.set(Reachability::Unreached);
        }
    });
    for leader in leaders {
        flood.add_block(&leader);
        flood.follow(|_, found| {
            let is_new = found.reachability() == Reachability::Unreached
                && sites.allocated_by(found.block.site) != AllocatedBy::System;
            if is_new {
                found.set(Reachability::Indirect);
                tally.set_owner(&found.block, leader.site);
            }
            is_new
        });
    }
}

/// `candidates` has the address of every definitely lost block that a pointer leads back to.
pub(super) fn find_cycles(
    flood: &mut FloodFill<'_>,
    blocks: &Blocks,
    candidates: impl Iterator<Item = usize>,
) -> Vec<Cycle> {
    let mut leaders = leaders(blocks, candidates);
    leaders.dedup_by_key(|leader| leader.site.unscoped());
    let mut budget = MAX_BLOCKS;
    let through = |leader: Block| {
        let graph = Graph::from(flood, leader, budget.min(MAX_BLOCKS_EACH));
        budget = budget.saturating_sub(graph.nodes.len());
        graph.cycle()
    };
    leaders.into_iter().filter_map(through).collect()
}

/// The lost blocks that one of them leads to, which is node 0.
struct Graph {
    nodes: Vec<Block>,
    /// For each node, those that point to it.
    holders: Vec<Vec<usize>>,
}

impl Graph {
    /// Only pointers to a block's start count. An owner has such a pointer, and the nodes of a
    /// `std::map` point back into the middle of the object that has the map.
    fn from(flood: &mut FloodFill<'_>, leader: Block, limit: usize) -> Self {
        let (mut nodes, mut holders) = (vec![leader], vec![Vec::new()]);
        let mut numbers = FxHashMap::from_iter([(leader.address, 0)]);
        let is_lost = |found: &BlockRef| {
            found.reachability() == Reachability::Indirect || found.block.address == leader.address
        };
        let mut next = 0;
        while next < nodes.len() && nodes.len() <= limit {
            flood.add_block(&nodes[next]);
            flood.follow(|word, found| {
                if word == found.block.address && is_lost(found) {
                    let number = *numbers.entry(word).or_insert(nodes.len());
                    if number == nodes.len() {
                        nodes.push(found.block);
                        holders.push(Vec::new());
                    }
                    if holders[number].last() != Some(&next) {
                        holders[number].push(next);
                    }
                }
                false
            });
            next += 1;
        }
        Self { nodes, holders }
    }

    /// The strongly connected component of node 0. It leads to every node, so these are the nodes
    /// that lead back to it.
    fn cycle(&self) -> Option<Cycle> {
        let (mut pending, mut is_member) = (vec![0], vec![false; self.nodes.len()]);
        let mut links = 0;
        is_member[0] = true;
        while let Some(node) = pending.pop() {
            for &holder in &self.holders[node] {
                links += 1;
                if !std::mem::replace(&mut is_member[holder], true) {
                    pending.push(holder);
                }
            }
        }
        let members = self.nodes.iter().zip(is_member);
        let mut members = Vec::from_iter(members.filter_map(|(it, is)| is.then_some(it.site)));
        let (blocks, mut seen) = (members.len() as u32, FxHashSet::default());
        members.retain(|&site| seen.insert(site.unscoped()));
        (links > 0).then_some(Cycle {
            members,
            blocks,
            links,
        })
    }
}
