//! Finds what holds each site's blocks. Safe code; runs in a check.
//!
//! The search goes breadth first from one kind of root after another, the easiest to name first, so
//! that each block is reached once and by a short path. Paths are kept by site and not by block.

mod device;
mod origins;
mod paths;

pub use origins::{Root, start};
pub use paths::{Holders, Parent, Step};

use super::blocks::{Blocks, Mark, Marked};
use super::device::Makers;
use super::memory::Memory;
use super::sites::{Maker, Sites};
use super::stop::World;
use super::{heuristics, roots};
use crate::sys::arch::{PAGE, prefetch};
use crate::sys::memory::ReadWords;
use crate::sys::{Span, WORD, procfs};
use crate::track::device::ledger;
use crate::track::gaps::Gap;
use crate::track::table::Block;
use crate::track::{mappings, thread_stacks};
use crate::unwind::StackId;
use device::DeviceBlocks;
use origins::Origin;
use paths::Paths;
use std::collections::VecDeque;

impl Holders {
    /// Finds none where a check could classify nothing either.
    pub fn search(world: &World, sites: &Sites) -> Self {
        if Gap::HiddenAllocator.is_open() {
            return Self::default();
        }
        let (Ok(mappings), Some(stacks), Some(owners)) = (
            procfs::mappings("thread-self"),
            thread_stacks::snapshot(),
            mappings::all(),
        ) else {
            return Self::default();
        };
        let memory = Memory::open(&mappings, world.is_stopped());
        let blocks = Blocks::index(&memory);
        let roots = roots::find(&memory, &blocks, &world.threads, &stacks, &owners);
        let (device, makers) = (
            DeviceBlocks::collect(),
            Makers::new(sites, ledger::is_in_use()),
        );
        let mut search = Search {
            device: &device,
            makers: makers.as_ref(),
            memory: &memory,
            blocks: &blocks,
            sites,
            paths: Paths::default(),
            queue: VecDeque::new(),
            doubtful: Some(Vec::new()),
        };
        for rank in origins::by_rank(&memory, world, &roots, &stacks, &owners) {
            rank.iter().for_each(|origin| search.read_origin(origin));
            search.follow();
        }
        for (address, parent) in search.doubtful.take().unwrap_or_default() {
            blocks
                .find(address)
                .inspect(|found| search.enter(found, parent));
        }
        search.follow();
        search.paths.finish()
    }
}

struct Search<'a> {
    memory: &'a Memory<'a>,
    blocks: &'a Blocks<'a>,
    sites: &'a Sites,
    device: &'a DeviceBlocks,
    /// If there is anything of CUDA's in the process.
    makers: Option<&'a Makers<'a>>,
    paths: Paths,
    /// Blocks that are yet to be read, each with the parent of what it points to.
    queue: VecDeque<(Span, Parent)>,
    /// Blocks met through an interior pointer, which wait until no better path is left.
    doubtful: Option<Vec<(usize, Parent)>>,
}

impl Search<'_> {
    fn read_origin(&mut self, origin: &Origin) {
        let memory = self.memory;
        self.paths.begin_origin();
        let mut consider = |address, word| {
            // The allocator's own pointers lead into the ends of blocks.
            self.consider(word, !origin.has_allocator, |paths, stack| {
                paths.root(address, stack, || origin.root_at(address))
            });
        };
        origin.words.iter().for_each(|&word| consider(0, word));
        let buffer = &mut [0; BATCH];
        for span in &origin.spans {
            each_word(memory, span.clone(), buffer, &mut consider);
        }
    }

    fn follow(&mut self) {
        let (memory, buffer) = (self.memory, &mut [0; BATCH]);
        while let Some((span, parent)) = self.queue.pop_front() {
            self.queue
                .get(8)
                .inspect(|(later, _)| prefetch(later.start));
            let mut consider = |_, word| self.consider(word, true, |_, _| parent);
            if span.len() < 64 * PAGE {
                each_word(memory, span, buffer, &mut consider);
            } else {
                for part in memory.written_parts(span) {
                    each_word(memory, part, buffer, &mut consider);
                }
            }
        }
    }

    #[inline(always)]
    fn consider(
        &mut self,
        word: usize,
        may_be_interior: bool,
        parent: impl Fn(&mut Paths, StackId) -> Parent,
    ) {
        if self.device.may_hold(word) {
            self.device.reach(word, &mut |block| {
                let parent = parent(&mut self.paths, block.stack);
                self.paths.add(parent, &ledger::allocation(block));
            });
        }
        let found = self
            .blocks
            .may_hold(word)
            .then(|| self.blocks.find(word))
            .flatten();
        let is_usable = |found: &Marked| {
            found.mark() != Mark::Reachable && (may_be_interior || word == found.block.address)
        };
        let Some(found) = found.filter(is_usable) else {
            return;
        };
        // The driver has its own copy of every address, and is not what anyone is looking for.
        if self
            .makers
            .is_some_and(|makers| makers.is_drivers_own(found.block.stack))
        {
            return found.set(Mark::Reachable);
        }
        let parent = parent(&mut self.paths, found.block.stack);
        let is_doubtful = !self.is_sound(word, &found.block);
        match self.doubtful.as_mut().filter(|_| is_doubtful) {
            None => self.enter(&found, parent),
            Some(doubtful) if found.mark() == Mark::Unreached => {
                found.set(Mark::Possible);
                doubtful.push((found.block.address, parent));
            }
            Some(_) => {}
        }
    }

    /// Whether the classification takes this word for a true pointer to the block.
    #[inline(always)]
    fn is_sound(&self, word: usize, block: &Block) -> bool {
        word == block.address
            || self.sites.maker(block.stack) == Maker::System
            || heuristics::explain(self.memory, block, word).is_some()
    }

    #[inline]
    fn enter(&mut self, found: &Marked, parent: Parent) {
        if found.mark() == Mark::Reachable {
            return;
        }
        found.set(Mark::Reachable);
        // The loader's blocks, such as those of dynamic thread-local storage, are no step of a path.
        let step = match self.sites.maker(found.block.stack) {
            Maker::System => parent,
            _ => self.paths.add(parent, &found.block.into()),
        };
        self.queue.push_back((found.block.span(), step));
    }
}

const BATCH: usize = PAGE / WORD;

/// Shows `visit` the address and the value of each aligned word that can be read.
#[inline(always)]
fn each_word(
    memory: &Memory<'_>,
    span: Span,
    buffer: &mut [usize; BATCH],
    visit: &mut impl FnMut(usize, usize),
) {
    let mut next = span.start.next_multiple_of(WORD);
    while next + WORD <= span.end {
        let wanted = ((span.end - next) / WORD).min(BATCH);
        let read = memory.read(next, &mut buffer[..wanted]);
        for (index, &word) in buffer[..read].iter().enumerate() {
            visit(next + index * WORD, word);
        }
        next += read * WORD;
        if read < wanted {
            next = (next + 1).next_multiple_of(PAGE);
        }
    }
}
