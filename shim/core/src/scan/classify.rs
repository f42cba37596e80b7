//! Gives each block its verdict, by Memcheck's rules. Safe code; runs in a check.
//!
//! The best chain of pointers decides, so the phases go from the best kind to the worst, and each
//! block is read once.
#![forbid(unsafe_code)]

use super::blocks::{Blocks, Mark, Marked};
use super::heuristics;
use super::marker::Marker;
use super::roots::{Roots, Trust};
use super::sites::{AllocatedBy, Sites};
use super::tally::Tally;
use crate::glibc::streams;
use crate::sys::memory::Memory;
use rustc_hash::FxHashMap;

/// Leaves each block's verdict in its mark, and adds them up in `tally`.
pub fn classify(
    memory: &dyn Memory,
    blocks: &Blocks,
    sites: &Sites,
    roots: &Roots,
    tally: &mut Tally,
) {
    let mut marker = Marker::new(memory, blocks);
    let mut rules = Rules {
        memory,
        sites,
        doubtful: Vec::new(),
    };
    let own = mark_runtime_blocks(&mut marker, &rules, roots);
    super::ignored::mark(&mut marker, memory, blocks);
    own.iter().for_each(|found| marker.add_block(&found.block));
    for stream in streams::open(memory) {
        // libc lists these, but it is the program that must close them.
        let own_stream = blocks
            .find(stream)
            .filter(|found| found.mark() == Mark::Own);
        own_stream.inspect(|found| found.set(Mark::Reachable));
    }
    mark_reachable(&mut marker, &mut rules, roots);
    if sites.has_threaded_parent() {
        excuse_inherited(&mut marker, &mut rules, blocks);
    }
    mark_possibly_lost(&mut marker, blocks, &rules.doubtful);
    mark_lost_and_count(&mut marker, blocks, sites, tally);
}

struct Rules<'a> {
    memory: &'a dyn Memory,
    sites: &'a Sites,
    /// Blocks that were first met through an interior pointer.
    doubtful: Vec<usize>,
}

impl Rules<'_> {
    /// Takes in a pointer from a root or a reachable block. Returns whether its block has just
    /// become reachable.
    #[inline(always)]
    fn reach(&mut self, word: usize, found: &Marked) -> bool {
        let before = found.mark();
        let is_new = matches!(before, Mark::Unreached | Mark::Possible);
        if word != found.block.address {
            return is_new && self.reach_inside(word, found);
        }
        if is_new || matches!(before, Mark::ReachableBy(_)) {
            found.set(Mark::Reachable);
        }
        is_new
    }

    fn reach_inside(&mut self, word: usize, found: &Marked) -> bool {
        // The loader points into its blocks by design, as it does for dynamic thread-local storage.
        if self.sites.allocated_by(found.block.site) == AllocatedBy::System {
            found.set(Mark::Reachable);
            return true;
        }
        let heuristic = heuristics::explain(self.memory, &found.block, word);
        if heuristic.is_none() && found.mark() == Mark::Unreached {
            self.doubtful.push(found.block.address);
        }
        found.set(heuristic.map_or(Mark::Possible, Mark::ReachableBy));
        heuristic.is_some()
    }
}

/// A block is the runtimes' own if they allocated it and their own data still leads to it. These
/// are what Memcheck has them free before it looks.
fn mark_runtime_blocks(marker: &mut Marker<'_>, rules: &Rules<'_>, roots: &Roots) -> Vec<Marked> {
    let mut own = Vec::new();
    let mut claim = |found: &Marked| {
        let is_own = found.mark() == Mark::Unreached
            && rules.sites.allocated_by(found.block.site) != AllocatedBy::Program;
        if is_own {
            found.set(Mark::Own);
            own.push(*found);
        }
        is_own
    };
    // An interior pointer in libc's data may be `strtok`'s, into a line that the program read.
    marker.read(&[], &roots.runtime, |word, found| {
        word == found.block.address && claim(found)
    });
    marker.follow(|_, found| claim(found));
    own
}

fn mark_reachable(marker: &mut Marker<'_>, rules: &mut Rules<'_>, roots: &Roots) {
    for set in &roots.sets {
        // Nearly all of the roots need no test, and are read along with the blocks.
        let (untested, tested) = match set.trust {
            Trust::All => (&set.spans[..], &[][..]),
            _ => (&[][..], &set.spans[..]),
        };
        marker.add_spans(untested);
        marker.read(&set.words, tested, |word, found| {
            set.trust.admits(word, &found.block, rules.sites) && rules.reach(word, found)
        });
    }
    marker.follow(|word, found| rules.reach(word, found));
}

/// What a parent's other threads held in their registers is unknown to its child. The parent
/// reports those inherited blocks that are truly lost.
fn excuse_inherited(marker: &mut Marker<'_>, rules: &mut Rules<'_>, blocks: &Blocks) {
    blocks.for_each(|found| {
        if rules.sites.is_from_threaded_parent(found.block.site)
            && rules.reach(found.block.address, &found)
        {
            marker.add_block(&found.block);
            marker.follow(|word, found| rules.reach(word, found));
        }
    });
}

fn mark_possibly_lost(marker: &mut Marker<'_>, blocks: &Blocks, doubtful: &[usize]) {
    for batch in doubtful.chunks(64) {
        let found = batch.iter().filter_map(|&address| blocks.find(address));
        found
            .filter(|found| found.mark() == Mark::Possible)
            .for_each(|found| marker.add_block(&found.block));
        marker.follow(|_, found| {
            let is_new = found.mark() == Mark::Unreached;
            if is_new {
                found.set(Mark::Possible);
            }
            is_new
        });
    }
}

/// How many unreached blocks are put in order at once, which bounds the memory that it takes.
const ORDERED_AT_ONCE: usize = 1 << 15;

/// The order decides which block of a lost cycle is the definite one. Memcheck goes by address,
/// which in its heap is by age, so an object is blamed and not the nodes of its `std::map`. Here
/// addresses are soon reused, but stacks are numbered in time.
fn mark_lost_and_count(marker: &mut Marker<'_>, blocks: &Blocks, sites: &Sites, tally: &mut Tally) {
    let mut lost_through = FxHashMap::default();
    let mut unreached = Vec::new();
    let mut settle = |unreached: &mut Vec<(u32, usize)>, tally: &mut Tally| {
        unreached.sort_unstable();
        unreached
            .drain(..)
            .filter_map(|(_, address)| blocks.find(address))
            .filter(|found| found.mark() == Mark::Unreached)
            .for_each(|leader| mark_lost(marker, sites, &leader, &mut lost_through, tally));
    };
    blocks.for_each(|found| match found.mark() {
        Mark::Own | Mark::Indirect => {}
        _ if sites.allocated_by(found.block.site) == AllocatedBy::System => {}
        Mark::Unreached => {
            unreached.push((found.block.site.0, found.block.address));
            if unreached.len() == ORDERED_AT_ONCE {
                settle(&mut unreached, tally);
            }
        }
        mark => tally.add(&found.block, mark, 0),
    });
    settle(&mut unreached, tally);
}

/// `leader` is definitely lost, and makes every lost block that it leads to indirectly lost,
/// earlier leaders included. `lost_through` has each leader's indirect bytes.
fn mark_lost(
    marker: &mut Marker<'_>,
    sites: &Sites,
    leader: &Marked,
    lost_through: &mut FxHashMap<usize, u64>,
    tally: &mut Tally,
) {
    leader.set(Mark::Definite);
    let mut indirect_bytes = 0;
    marker.add_block(&leader.block);
    marker.follow(|_, found| {
        let (block, before) = (&found.block, found.mark());
        let is_lost = matches!(before, Mark::Unreached | Mark::Definite);
        if !is_lost
            || block.address == leader.block.address
            || sites.allocated_by(block.site) == AllocatedBy::System
        {
            return false;
        }
        if before == Mark::Definite {
            let theirs = lost_through.remove(&block.address).unwrap_or(0);
            tally.withdraw(block, Mark::Definite, theirs);
            indirect_bytes += theirs;
        }
        found.set(Mark::Indirect);
        tally.add(block, Mark::Indirect, 0);
        indirect_bytes += block.size as u64;
        before == Mark::Unreached
    });
    if indirect_bytes > 0 {
        lost_through.insert(leader.block.address, indirect_bytes);
    }
    tally.add(&leader.block, Mark::Definite, indirect_bytes);
}

#[cfg(test)]
mod tests;
