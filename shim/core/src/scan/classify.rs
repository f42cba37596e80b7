//! Gives each block its verdict, by Memcheck's rules. Safe code; runs in a check.
//!
//! The best chain of pointers decides, so the phases go from the best kind to the worst, and each
//! block is read once.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Blocks, Reachability};
use super::flood_fill::FloodFill;
use super::roots::{Roots, Trust};
use super::sites::{AllocatedBy, Sites};
use super::subject::Subject;
use super::tally::Tally;
use super::{heuristics, lost, python};
use crate::glibc::streams;
use crate::python::objects::Objects;
use crate::sys::memory::Memory;
use crate::unwind::SiteId;
use rustc_hash::FxHashMap;

/// Sets each block's reachability, and adds them up in `tally`.
pub fn classify(
    memory: &dyn Memory,
    blocks: &Blocks,
    sites: &Sites,
    roots: &Roots,
    tally: &mut Tally,
) {
    let mut flood = FloodFill::new(memory, blocks, sites);
    let mut rules = find_held(&mut flood, memory, blocks, sites, roots);
    if let Some(objects) = Objects::new(memory) {
        let excuse = &mut |flood: &mut FloodFill<'_>, found: &BlockRef| rules.excuse(flood, found);
        python::settle(&mut flood, blocks, sites, objects, excuse);
    }
    find_lost_and_count(&mut flood, blocks, sites, tally);
}

/// Remembers which of Python's blocks no pointer leads to, for the check after its teardown.
pub fn note_unreached_objects(subject: &Subject<'_>, has_daemons: bool) {
    let Subject {
        memory,
        blocks,
        sites,
        roots,
        ..
    } = subject;
    let mut flood = FloodFill::new(*memory, blocks, sites);
    find_held(&mut flood, *memory, blocks, sites, roots);
    Objects::new(*memory)
        .inspect(|&objects| python::note_unreached(blocks, sites, objects, has_daemons));
}

/// Finds the blocks that are reachable or possibly lost.
fn find_held<'a>(
    flood: &mut FloodFill<'_>,
    memory: &'a dyn Memory,
    blocks: &Blocks,
    sites: &'a Sites,
    roots: &Roots,
) -> Rules<'a> {
    let mut rules = Rules {
        memory,
        sites,
        doubtful: Vec::new(),
    };
    let own = find_runtime_blocks(flood, &rules, roots);
    super::ignored::flood_from(flood, memory, blocks);
    own.iter().for_each(|found| flood.add_block(&found.block));
    for stream in streams::open(memory) {
        // libc lists these, but it is the program that must close them.
        let own_stream = blocks
            .find(stream)
            .filter(|found| found.reachability() == Reachability::Own);
        own_stream.inspect(|found| found.set(Reachability::Reachable));
    }
    find_reachable(flood, &mut rules, roots);
    if sites.has_threaded_parent() {
        excuse_inherited(flood, &mut rules, blocks);
    }
    find_possibly_lost(flood, blocks, &rules.doubtful);
    if let Some(objects) = Objects::new(memory) {
        let excuse = &mut |flood: &mut FloodFill<'_>, found: &BlockRef| rules.excuse(flood, found);
        python::excuse_weakly_held(flood, blocks, sites, objects, excuse);
    }
    rules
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
    fn reach(&mut self, word: usize, found: &BlockRef) -> bool {
        let before = found.reachability();
        let is_new = matches!(before, Reachability::Unreached | Reachability::Possible);
        if word != found.block.address {
            return is_new && self.reach_inside(word, found);
        }
        if is_new || matches!(before, Reachability::ReachableBy(_)) {
            found.set(Reachability::Reachable);
        }
        is_new
    }

    /// Makes a block reachable, and all that any pointer in it leads to.
    fn excuse(&mut self, flood: &mut FloodFill<'_>, start: &BlockRef) {
        if self.reach(start.block.address, start) {
            flood.add_block(&start.block);
            flood.follow(|_, found| self.reach(found.block.address, found));
        }
    }

    fn reach_inside(&mut self, word: usize, found: &BlockRef) -> bool {
        // The loader points into its blocks by design, as it does for dynamic thread-local storage.
        if self.sites.allocated_by(found.block.site) == AllocatedBy::System {
            found.set(Reachability::Reachable);
            return true;
        }
        let heuristic = heuristics::explain(self.memory, &found.block, word);
        if heuristic.is_none() && found.reachability() == Reachability::Unreached {
            self.doubtful.push(found.block.address);
        }
        found.set(heuristic.map_or(Reachability::Possible, Reachability::ReachableBy));
        heuristic.is_some()
    }
}

/// A block is the runtimes' own if they allocated it and their own data still leads to it. These
/// are what Memcheck has them free before it looks.
fn find_runtime_blocks(
    flood: &mut FloodFill<'_>,
    rules: &Rules<'_>,
    roots: &Roots,
) -> Vec<BlockRef> {
    let mut own = Vec::new();
    let mut claim = |found: &BlockRef| {
        let is_own = found.reachability() == Reachability::Unreached
            && rules.sites.allocated_by(found.block.site) != AllocatedBy::Program;
        if is_own {
            found.set(Reachability::Own);
            own.push(*found);
        }
        is_own
    };
    // An interior pointer in libc's data may be `strtok`'s, into a line that the program read.
    flood.read(&[], &roots.runtime, |word, found| {
        word == found.block.address && claim(found)
    });
    flood.follow(|_, found| claim(found));
    own
}

fn find_reachable(flood: &mut FloodFill<'_>, rules: &mut Rules<'_>, roots: &Roots) {
    for set in &roots.sets {
        // Nearly all of the roots need no test, and are read along with the blocks.
        let (untested, tested) = match set.trust {
            Trust::All => (&set.spans[..], &[][..]),
            _ => (&[][..], &set.spans[..]),
        };
        flood.add_spans(untested);
        flood.read(&set.words, tested, |word, found| {
            set.trust.admits(word, &found.block, rules.sites) && rules.reach(word, found)
        });
    }
    flood.follow(|word, found| rules.reach(word, found));
}

/// What a parent's other threads held in their registers is unknown to its child. The parent
/// reports those inherited blocks that are truly lost.
fn excuse_inherited(flood: &mut FloodFill<'_>, rules: &mut Rules<'_>, blocks: &Blocks) {
    blocks.for_each(|found| {
        if rules.sites.is_from_threaded_parent(found.block.site)
            && rules.reach(found.block.address, &found)
        {
            flood.add_block(&found.block);
            flood.follow(|word, found| rules.reach(word, found));
        }
    });
}

fn find_possibly_lost(flood: &mut FloodFill<'_>, blocks: &Blocks, doubtful: &[usize]) {
    for batch in doubtful.chunks(64) {
        let found = batch.iter().filter_map(|&address| blocks.find(address));
        found
            .filter(|found| found.reachability() == Reachability::Possible)
            .for_each(|found| flood.add_block(&found.block));
        flood.follow(|_, found| {
            let is_new = found.reachability() == Reachability::Unreached;
            if is_new {
                found.set(Reachability::Possible);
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
fn find_lost_and_count(
    flood: &mut FloodFill<'_>,
    blocks: &Blocks,
    sites: &Sites,
    tally: &mut Tally,
) {
    let mut leaders = Leaders::default();
    let mut unreached = Vec::new();
    let mut settle = |unreached: &mut Vec<(u32, usize)>, tally: &mut Tally| {
        unreached.sort_unstable();
        unreached
            .drain(..)
            .filter_map(|(_, address)| blocks.find(address))
            .filter(|found| found.reachability() == Reachability::Unreached)
            .for_each(|leader| find_lost(flood, sites, &leader, &mut leaders, tally));
    };
    blocks.for_each(|found| match found.reachability() {
        Reachability::Own | Reachability::Indirect => {}
        _ if sites.allocated_by(found.block.site) == AllocatedBy::System => {}
        Reachability::Unreached => {
            // In a cycle of an object and its native parts, the object is to blame.
            let rank = u32::from(!sites.has_type(found.block.site)) << SiteId::BITS;
            unreached.push((rank | found.block.site.0, found.block.address));
            if unreached.len() == ORDERED_AT_ONCE {
                settle(&mut unreached, tally);
            }
        }
        // Like the C runtime's own blocks, these would only bury the program's.
        _ if sites.python(found.block.site).is_library_import
            && sites.is_pythons(found.block.site) => {}
        reachability => tally.add(&found.block, reachability, 0),
    });
    settle(&mut unreached, tally);
    lost::find_owners(
        flood,
        blocks,
        sites,
        leaders.lost_through.into_keys(),
        tally,
    );
    tally.cycles = lost::find_cycles(flood, blocks, leaders.in_cycles.into_iter());
}

/// What is known of definitely lost blocks, by their addresses.
#[derive(Default)]
struct Leaders {
    /// The indirect bytes of each that leads to other blocks.
    lost_through: FxHashMap<usize, u64>,
    in_cycles: Vec<usize>,
}

/// `leader` is definitely lost, and makes every lost block that it leads to indirectly lost,
/// earlier leaders included.
fn find_lost(
    flood: &mut FloodFill<'_>,
    sites: &Sites,
    leader: &BlockRef,
    leaders: &mut Leaders,
    tally: &mut Tally,
) {
    leader.set(Reachability::Definite);
    let (mut indirect_bytes, mut leads, mut is_in_cycle) = (0, false, false);
    flood.add_block(&leader.block);
    flood.follow(|word, found| {
        is_in_cycle |= word == leader.block.address;
        let (block, before) = (&found.block, found.reachability());
        let is_lost = matches!(before, Reachability::Unreached | Reachability::Definite);
        if !is_lost
            || block.address == leader.block.address
            || sites.allocated_by(block.site) == AllocatedBy::System
        {
            return false;
        }
        if before == Reachability::Definite {
            let theirs = leaders.lost_through.remove(&block.address).unwrap_or(0);
            tally.withdraw(block, Reachability::Definite, theirs);
            indirect_bytes += theirs;
        }
        found.set(Reachability::Indirect);
        tally.add(block, Reachability::Indirect, 0);
        indirect_bytes += block.size as u64;
        leads = true;
        before == Reachability::Unreached
    });
    if leads {
        leaders
            .lost_through
            .insert(leader.block.address, indirect_bytes);
    }
    if is_in_cycle {
        leaders.in_cycles.push(leader.block.address);
    }
    tally.add(&leader.block, Reachability::Definite, indirect_bytes);
}

#[cfg(test)]
mod tests;
