//! The blocks that await a verdict, and the values that hold each. Safe code; runs in a check.

use super::makers::Makers;
use crate::scan::blocks::{Blocks, Mark, is_plausible_with_tag, untagged};
use crate::sys::Span;
use crate::track::device::block::{Block, is_index};
use crate::track::device::ledger::{Reclaimed, Snapshot};
use crate::unwind::StackId;
use leakshim_schema::{Nvidia, Resource};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How well a block is held, the worst first.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    Unheld,
    /// Nothing holds it, and what it holds has been credited.
    Definite,
    Indirect,
    Possible,
    /// Only the data of one of NVIDIA's libraries leads to it.
    Kept,
    Reachable,
}

/// Memory or a register in which a value was found.
#[derive(Clone, Copy)]
pub struct Holder {
    pub level: Level,
    /// Where it was allocated, if it is a block.
    pub stack: Option<StackId>,
    /// A library holds only what a library made. It may well remember a buffer that it was shown.
    pub is_library: bool,
    /// A lost block that leads back to itself is no better off for that.
    pub leader: Option<usize>,
}

/// Something of the driver's, or a host block that one of NVIDIA's libraries made: the program's
/// way to the device memory behind a library's handle leads through those.
pub struct Node<'a> {
    /// `None` for a host block.
    pub block: Option<&'a Block>,
    pub reclaimed: Option<&'a Reclaimed>,
    pub stack: StackId,
    pub maker: Option<Nvidia>,
    /// Its memory, if the host can read that.
    pub contents: Span,
    pub level: Level,
    pub owner: Option<StackId>,
}

/// Values that point to a node: the first to its start, and the rest into it.
struct Target {
    span: Span,
    node: usize,
    /// The highest end of this target and the earlier ones.
    reach: usize,
}

const FILTER_SHIFT: u32 = 12;
const FILTER_SIZE: usize = 1 << 18;

/// Every process has many such words, which look like pointers into a block at 0x200000000.
fn is_two_small_ints(word: usize) -> bool {
    word & !0xff_0000_ffff == 0
}

pub struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    /// Nodes with contents, whose level has risen since those were read.
    pub pending: Vec<usize>,
    /// In order of their start.
    targets: Vec<Target>,
    filter: Vec<bool>,
}

impl<'a> Graph<'a> {
    pub fn new(snapshot: Option<&'a Snapshot>, blocks: &Blocks, makers: &Makers<'_>) -> Self {
        let mut graph = Self {
            nodes: Vec::new(),
            pending: Vec::new(),
            targets: Vec::new(),
            filter: vec![false; FILTER_SIZE],
        };
        if let Some(snapshot) = snapshot {
            let reclaimed = snapshot.reclaimed.iter().map(|old| (&old.block, Some(old)));
            for (block, reclaimed) in
                reclaimed.chain(snapshot.live.iter().map(|block| (block, None)))
            {
                graph.add_drivers(block, reclaimed, blocks, makers);
            }
            graph.link_virtual_memory(&snapshot.array_backings);
        }
        if makers.has_libraries {
            blocks.for_each(|found| {
                if makers.of_host_block(found.block.stack) == Some(Nvidia::Library) {
                    graph.add_librarys(found.block.span(), found.block.stack, found.mark());
                }
            });
        }
        graph
            .targets
            .sort_unstable_by_key(|target| (target.span.start, target.node));
        let mut reach = 0;
        for target in &mut graph.targets {
            reach = target.span.end.max(reach);
            target.reach = reach;
            let pages = target.span.start >> FILTER_SHIFT..=target.span.end >> FILTER_SHIFT;
            pages
                .take(FILTER_SIZE)
                .for_each(|page| graph.filter[page % FILTER_SIZE] = true);
        }
        graph
    }

    fn aim(&mut self, span: Span, node: usize) {
        self.targets.push(Target {
            span,
            node,
            reach: 0,
        });
    }

    fn add_drivers(
        &mut self,
        block: &'a Block,
        reclaimed: Option<&'a Reclaimed>,
        blocks: &Blocks,
        makers: &Makers<'_>,
    ) {
        let index = self.nodes.len();
        // The handle of released physical memory means nothing any more, and every process has
        // words that equal a small index.
        if block.references > 0 && !is_index(block.resource) {
            self.aim(block.span(), index);
        }
        // Registered memory is often an aligned part of the block whose address the program keeps.
        if block.resource == Resource::Registered
            && let Some(around) = blocks.find(block.value)
        {
            self.aim(around.block.address..around.block.address + 1, index);
        }
        let is_readable = block.is_host_readable() && reclaimed.is_none();
        self.nodes.push(Node {
            block: Some(block),
            reclaimed,
            stack: block.stack,
            maker: makers.of(block),
            contents: if is_readable { block.span() } else { 0..0 },
            level: match block.resource {
                // The device's number is all that it takes to release it.
                Resource::PrimaryContext => Level::Reachable,
                _ if block.is_ignored => Level::Reachable,
                resource if is_index(resource) => Level::Possible,
                _ => Level::Unheld,
            },
            owner: None,
        });
        self.pending.extend(block.is_ignored.then_some(index));
    }

    fn add_librarys(&mut self, span: Span, stack: StackId, mark: Mark) {
        let index = self.nodes.len();
        self.aim(span.start..span.end.max(span.start + 1), index);
        self.pending.push(index);
        let is_lost = matches!(mark, Mark::Unreached | Mark::Definite | Mark::Indirect);
        self.nodes.push(Node {
            block: None,
            reclaimed: None,
            stack,
            maker: Some(Nvidia::Library),
            contents: span,
            level: if is_lost {
                Level::Indirect
            } else {
                Level::Kept
            },
            owner: None,
        });
    }

    /// A reservation, its mappings and their physical memory can all be released from one address.
    /// So can an array's physical memory, from the array's handle.
    fn link_virtual_memory(&mut self, array_backings: &[(usize, usize)]) {
        let blocks = self.nodes.iter().enumerate();
        let blocks: Vec<_> = blocks
            .filter_map(|(index, node)| Some((node.block?, index)))
            .collect();
        let all = |resource| {
            blocks
                .iter()
                .filter(move |(block, _)| block.resource == resource)
        };
        let physicals: FxHashMap<usize, usize> = all(Resource::Physical)
            .chain(all(Resource::Multicast))
            .map(|(block, index)| (block.value, *index))
            .collect();
        for &(array, physical) in array_backings {
            if let Some(&physical) = physicals.get(&physical) {
                self.aim(array..array + 1, physical);
            }
        }
        let reservations: BTreeMap<usize, (&Block, usize)> = all(Resource::Reservation)
            .map(|&pair| (pair.0.value, pair))
            .collect();
        for &(mapping, index) in all(Resource::Mapping) {
            let physical = physicals.get(&mapping.backing).copied();
            physical
                .into_iter()
                .for_each(|physical| self.aim(mapping.span(), physical));
            let around = reservations
                .range(..=mapping.value)
                .next_back()
                .map(|(_, pair)| *pair);
            if let Some((range, outer)) =
                around.filter(|(range, _)| range.span().contains(&mapping.value))
            {
                self.aim(mapping.value..mapping.value + 1, outer);
                for inner in physical.into_iter().chain([index]) {
                    self.aim(range.value..range.value + 1, inner);
                }
            }
        }
    }

    /// Takes in a word that `holder` has.
    #[inline(always)]
    pub fn credit(&mut self, word: usize, holder: &Holder) {
        if self.filter[(word >> FILTER_SHIFT) % FILTER_SIZE] {
            // A handle may use all 64 bits, so the word is tried as it is too.
            self.credit_targets(word, word, holder);
            if word != untagged(word) {
                self.credit_targets(word, untagged(word), holder);
            }
        }
    }

    /// `address` is `word`, or `word` without its tag.
    fn credit_targets(&mut self, word: usize, address: usize, holder: &Holder) {
        let after = self
            .targets
            .partition_point(|target| target.span.start <= address);
        let mut is_spent = false;
        // The address of a reclaimed block may have been given out again. One word then stands
        // for one block: the latest that it can do something for.
        for wants_reclaimed in [false, true] {
            for position in (0..after).rev() {
                let Target { span, node, reach } = &self.targets[position];
                if *reach <= address || wants_reclaimed && is_spent {
                    break;
                }
                let points = word == span.start
                    || span.contains(&address)
                        && !is_two_small_ints(address)
                        && (word == address || is_plausible_with_tag(word, span.start));
                if points && self.nodes[*node].reclaimed.is_some() == wants_reclaimed {
                    is_spent |= self.raise(*node, word == span.start, holder);
                }
            }
        }
    }

    /// Returns whether the node is better held than it was.
    pub fn raise(&mut self, index: usize, is_at_start: bool, holder: &Holder) -> bool {
        let node = &mut self.nodes[index];
        let level = match holder.level {
            Level::Reachable if !is_at_start => Level::Possible,
            level => level,
        };
        let is_admitted = !holder.is_library || node.maker == Some(Nvidia::Library);
        let rises = level > node.level && is_admitted && holder.leader != Some(index);
        if rises {
            let was_read = node.level == Level::Definite && level == Level::Indirect;
            (node.level, node.owner) = (level, holder.stack);
            self.pending
                .extend((node.has_contents() && !was_read).then_some(index));
        }
        rises
    }
}

impl Node<'_> {
    pub fn has_contents(&self) -> bool {
        !self.contents.is_empty() || self.reclaimed.is_some_and(|old| !old.pointers.is_empty())
    }
}
