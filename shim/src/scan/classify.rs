//! Gives each block its verdict, by Memcheck's rules. Safe code; runs in a check.
//!
//! The best chain of pointers decides, so the phases go from the best kind to the worst, and each
//! block is read once.
#![forbid(unsafe_code)]

use super::blocks::{Blocks, Mark, Marked};
use super::heuristics;
use super::memory::Memory;
use super::roots::Roots;
use super::sites::{FIRST_OWN_STACK, Maker, Sites};
use super::tally::Tally;
use super::tracer::Tracer;
use crate::glibc::{malloc, streams};
use crate::sys::WORD;
use crate::track::allocator;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

pub fn classify(
    memory: &Memory<'_>,
    blocks: &Blocks,
    sites: &Sites,
    roots: &Roots,
    tally: &mut Tally,
) {
    let mut tracer = Tracer::new(memory, blocks);
    let mut rules = Rules {
        memory,
        sites,
        doubtful: Vec::new(),
    };
    let own = mark_runtime_blocks(&mut tracer, &rules, roots);
    super::ignored::mark(&mut tracer, memory, blocks);
    own.iter().for_each(|found| tracer.add_block(&found.block));
    for stream in streams::open(memory) {
        // libc lists these, but it is the program that must close them.
        let own_stream = blocks
            .find(stream)
            .filter(|found| found.mark() == Mark::Own);
        own_stream.inspect(|found| found.set(Mark::Reachable));
    }
    mark_reachable(&mut tracer, &mut rules, roots);
    if FIRST_OWN_STACK.load(Relaxed) != 0 {
        excuse_inherited(&mut tracer, &mut rules, blocks);
    }
    mark_possibly_lost(&mut tracer, blocks, &rules.doubtful);
    mark_lost_and_count(&mut tracer, blocks, sites, tally);
}

struct Rules<'a> {
    memory: &'a Memory<'a>,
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
        if self.sites.maker(found.block.stack) == Maker::System {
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
fn mark_runtime_blocks(tracer: &mut Tracer<'_>, rules: &Rules<'_>, roots: &Roots) -> Vec<Marked> {
    let mut own = Vec::new();
    let mut claim = |found: &Marked| {
        let is_own = found.mark() == Mark::Unreached
            && rules.sites.maker(found.block.stack) != Maker::Program;
        if is_own {
            found.set(Mark::Own);
            own.push(*found);
        }
        is_own
    };
    // An interior pointer in libc's data may be `strtok`'s, into a line that the program read.
    tracer.follow_once(&[], &roots.runtime, |word, found| {
        word == found.block.address && claim(found)
    });
    tracer.follow(|_, found| claim(found));
    own
}

fn mark_reachable(tracer: &mut Tracer<'_>, rules: &mut Rules<'_>, roots: &Roots) {
    // glibc's arena points to chunks, and a chunk begins in the last word of the block before it.
    let is_chunk = |word, found: &Marked| {
        let end = found.block.address + malloc::least_usable_size(found.block.size);
        allocator::is_glibc() && word == end - WORD
    };
    tracer.follow_once(&roots.words, &[], |word, found| {
        !is_chunk(word, found) && rules.reach(word, found)
    });
    tracer.follow_once(&[], &roots.libc_data, |word, found| {
        let may_be_arenas = !roots.excludes_arena || is_chunk(word, found);
        (word == found.block.address || !may_be_arenas) && rules.reach(word, found)
    });
    tracer.follow_once(&[], &roots.idle_frames, |word, found| {
        rules.sites.maker(found.block.stack) != Maker::Program
            && !is_chunk(word, found)
            && rules.reach(word, found)
    });
    tracer.follow_once(&roots.programs_words, &[], |word, found| {
        rules.reach(word, found)
    });
    tracer.add_spans(&roots.spans);
    tracer.follow(|word, found| rules.reach(word, found));
}

/// What a parent's other threads held in their registers is unknown to its child. The parent
/// reports those inherited blocks that are truly lost.
fn excuse_inherited(tracer: &mut Tracer<'_>, rules: &mut Rules<'_>, blocks: &Blocks) {
    blocks.for_each(|found| {
        if Sites::is_from_threaded_parent(found.block.stack)
            && rules.reach(found.block.address, &found)
        {
            tracer.add_block(&found.block);
            tracer.follow(|word, found| rules.reach(word, found));
        }
    });
}

fn mark_possibly_lost(tracer: &mut Tracer<'_>, blocks: &Blocks, doubtful: &[usize]) {
    for batch in doubtful.chunks(64) {
        let found = batch.iter().filter_map(|&address| blocks.find(address));
        found
            .filter(|found| found.mark() == Mark::Possible)
            .for_each(|found| tracer.add_block(&found.block));
        tracer.follow(|_, found| {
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
fn mark_lost_and_count(tracer: &mut Tracer<'_>, blocks: &Blocks, sites: &Sites, tally: &mut Tally) {
    let mut lost_through = FxHashMap::default();
    let mut unreached = Vec::new();
    let mut settle = |unreached: &mut Vec<(u32, usize)>, tally: &mut Tally| {
        unreached.sort_unstable();
        unreached
            .drain(..)
            .filter_map(|(_, address)| blocks.find(address))
            .filter(|found| found.mark() == Mark::Unreached)
            .for_each(|leader| mark_lost(tracer, sites, &leader, &mut lost_through, tally));
    };
    blocks.for_each(|found| match found.mark() {
        Mark::Own | Mark::Indirect => {}
        _ if sites.maker(found.block.stack) == Maker::System => {}
        Mark::Unreached => {
            unreached.push((found.block.stack.0, found.block.address));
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
    tracer: &mut Tracer<'_>,
    sites: &Sites,
    leader: &Marked,
    lost_through: &mut FxHashMap<usize, u64>,
    tally: &mut Tally,
) {
    leader.set(Mark::Definite);
    let mut indirect_bytes = 0;
    tracer.add_block(&leader.block);
    tracer.follow(|_, found| {
        let (block, before) = (&found.block, found.mark());
        let is_lost = matches!(before, Mark::Unreached | Mark::Definite);
        if !is_lost
            || block.address == leader.block.address
            || sites.maker(block.stack) == Maker::System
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
