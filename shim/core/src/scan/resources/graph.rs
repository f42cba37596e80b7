//! The resources that await a verdict, and how a pointer to one changes it. Safe code; runs in a check.

use super::targets::{self, ResourceIndex};
use crate::runtimes::VendorCode;
use crate::runtimes::inventory::{Inventory, Item};
use crate::scan::blocks::{Blocks, Reachability};
use crate::scan::vendors::Vendors;
use crate::sys::Span;
use crate::unwind::SiteId;
use leakshim_schema::Kind;

/// How well a block is held, the worst first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    Unheld,
    /// Nothing holds it, and what it holds has been credited.
    Definite,
    Indirect,
    Possible,
    /// Only the data of one of the vendor's libraries leads to it.
    Kept,
    Reachable,
}

/// Memory or a register in which a value was found.
#[derive(Clone, Copy)]
pub struct Holder {
    pub level: Level,
    /// Where it was allocated, if it is a block.
    pub site: Option<SiteId>,
    /// A library holds only what a library made. It may well remember a buffer that it was shown.
    pub is_library: bool,
    /// A lost block that leads back to itself is no better off for that.
    pub leader: Option<usize>,
}

impl Holder {
    pub const ROOT: Self = Self {
        level: Level::Reachable,
        site: None,
        is_library: false,
        leader: None,
    };
}

/// A resource, or a host block that one of the vendor's libraries made: the program's way to the
/// device memory behind a library's handle leads through those.
pub struct Node<'a> {
    /// `None` for a host block.
    pub item: Option<&'a Item>,
    pub site: SiteId,
    pub maker: Option<VendorCode>,
    /// Its memory, if the host can read that.
    pub contents: Span,
    pub level: Level,
    pub owner: Option<SiteId>,
}

pub struct Graph<'a> {
    /// The inventory's items come first, in its order.
    pub nodes: Vec<Node<'a>>,
    /// Nodes with contents, whose level has risen since those were read.
    pub pending: Vec<usize>,
    /// How many nodes could still be held better.
    unsettled: usize,
}

impl<'a> Graph<'a> {
    /// The host's blocks must have their verdicts.
    pub fn new(
        inventory: Option<&'a Inventory>,
        blocks: &Blocks,
        vendors: &Vendors<'_>,
    ) -> (Self, ResourceIndex) {
        let items = inventory.iter().flat_map(|inventory| &inventory.items);
        let mut nodes: Vec<_> = items.map(|item| Node::of(item, vendors.of(item))).collect();
        let mut spans =
            inventory.map_or_else(Vec::new, |inventory| targets::spans_of(inventory, blocks));
        if vendors.has_libraries {
            blocks.for_each(|found| {
                if vendors.of_host_block(found.block.site) == Some(VendorCode::Library) {
                    let span = found.block.span();
                    spans.push((span.start..span.end.max(span.start + 1), nodes.len()));
                    nodes.push(Node::of_library(
                        span,
                        found.block.site,
                        found.reachability(),
                    ));
                }
            });
        }
        (Self::of(nodes), ResourceIndex::new(spans))
    }

    /// For resources that none of the vendor's code has made or holds.
    pub fn of_program(inventory: &'a Inventory) -> (Self, ResourceIndex) {
        let nodes = inventory.items.iter().map(|item| Node::of(item, None));
        (
            Self::of(nodes.collect()),
            ResourceIndex::new(inventory.targets.clone()),
        )
    }

    /// Whether no further pointer could change a verdict.
    pub fn is_settled(&self) -> bool {
        self.unsettled == 0
    }

    fn of(nodes: Vec<Node<'a>>) -> Self {
        let is_held =
            |&index: &usize| nodes[index].level != Level::Unheld && nodes[index].has_contents();
        let pending = (0..nodes.len()).filter(is_held).collect();
        let unsettled = nodes.iter().filter(|node| node.may_rise()).count();
        Self {
            nodes,
            pending,
            unsettled,
        }
    }

    /// Takes in a word that `holder` has.
    pub fn credit(&mut self, index: &ResourceIndex, word: usize, holder: &Holder) {
        let (mut is_spent, mut has_reclaimed) = (false, false);
        for (node, is_at_start) in index.find(word) {
            match self.nodes[node].is_reclaimed() {
                true => has_reclaimed = true,
                false => is_spent |= self.raise(node, is_at_start, holder),
            }
        }
        // The address of a reclaimed block may have been given out again. One word then stands for
        // one block: the latest that it can do something for.
        if has_reclaimed && !is_spent {
            index.find(word).any(|(node, is_at_start)| {
                self.nodes[node].is_reclaimed() && self.raise(node, is_at_start, holder)
            });
        }
    }

    /// Returns whether the node is better held than it was.
    pub fn raise(&mut self, index: usize, is_at_start: bool, holder: &Holder) -> bool {
        let node = &mut self.nodes[index];
        let level = match holder.level {
            Level::Reachable if !is_at_start => Level::Possible,
            level => level,
        };
        let is_admitted = !holder.is_library || node.maker == Some(VendorCode::Library);
        let rises = level > node.level && is_admitted && holder.leader != Some(index);
        if rises {
            let was_read = node.level == Level::Definite && level == Level::Indirect;
            (node.level, node.owner) = (level, holder.site);
            self.unsettled -= usize::from(!node.may_rise());
            self.pending
                .extend((node.has_contents() && !was_read).then_some(index));
        }
        rises
    }
}

impl<'a> Node<'a> {
    fn of(item: &'a Item, maker: Option<VendorCode>) -> Self {
        Self {
            item: Some(item),
            site: item.allocation.site,
            maker,
            contents: item.contents.clone(),
            level: match item.worst_kind {
                Kind::Reachable => Level::Reachable,
                Kind::Possible => Level::Possible,
                Kind::Indirect | Kind::Definite => Level::Unheld,
            },
            owner: None,
        }
    }

    fn of_library(contents: Span, site: SiteId, reachability: Reachability) -> Self {
        let is_lost = matches!(
            reachability,
            Reachability::Unreached | Reachability::Definite | Reachability::Indirect
        );
        Self {
            item: None,
            site,
            maker: Some(VendorCode::Library),
            contents,
            level: if is_lost {
                Level::Indirect
            } else {
                Level::Kept
            },
            owner: None,
        }
    }

    /// No pointer leads to a thread or a descriptor.
    fn may_rise(&self) -> bool {
        let is_traced = |item: &Item| item.allocation.space.info().unreleased.is_none();
        self.level != Level::Reachable && self.item.is_none_or(is_traced)
    }

    fn is_reclaimed(&self) -> bool {
        self.item.is_some_and(|item| item.reclaimed.is_some())
    }

    pub fn saved_pointers(&self) -> &'a [usize] {
        self.item.map_or(&[], Item::saved_pointers)
    }

    fn has_contents(&self) -> bool {
        !self.contents.is_empty() || !self.saved_pointers().is_empty()
    }

    pub fn kind(&self) -> Kind {
        match self.level {
            Level::Reachable | Level::Kept => Kind::Reachable,
            Level::Possible => Kind::Possible,
            Level::Indirect => Kind::Indirect,
            Level::Unheld | Level::Definite => Kind::Definite,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::watchers::Allocation;
    use crate::runtimes::inventory::{MadeFor, Reclaimed};
    use leakshim_schema::{Resource, Space};

    const ADDRESS: usize = 0x7f00_0000_0000;

    fn buffer(is_reclaimed: bool) -> Item {
        Item {
            allocation: Allocation {
                space: Space::Device,
                address: ADDRESS,
                size: 256,
                site: SiteId::of_stack(1),
            },
            resource: Resource::Plain,
            device: None,
            context: None,
            contents: 0..0,
            worst_kind: Kind::Definite,
            made_for: MadeFor::Caller,
            is_host_memory: false,
            reclaimed: is_reclaimed.then_some(Reclaimed {
                at: None,
                pointers: Vec::new(),
            }),
        }
    }

    fn levels(items: &[Item], words: &[(usize, Holder)]) -> Vec<Level> {
        let mut graph = Graph::of(items.iter().map(|item| Node::of(item, None)).collect());
        let index = ResourceIndex::new(
            (0..items.len())
                .map(|index| (ADDRESS..ADDRESS + 256, index))
                .collect(),
        );
        words
            .iter()
            .for_each(|(word, holder)| graph.credit(&index, *word, holder));
        graph.nodes.iter().map(|node| node.level).collect()
    }

    #[test]
    fn the_best_holder_decides() {
        let lost = Holder {
            level: Level::Indirect,
            ..Holder::ROOT
        };
        let library = Holder {
            is_library: true,
            ..Holder::ROOT
        };
        let level = |words: &[_]| levels(&[buffer(false)], words)[0];
        assert_eq!(level(&[(ADDRESS, lost)]), Level::Indirect);
        assert_eq!(
            level(&[(ADDRESS + 8, Holder::ROOT), (ADDRESS, lost)]),
            Level::Possible
        );
        assert_eq!(
            level(&[(ADDRESS, lost), (ADDRESS, Holder::ROOT)]),
            Level::Reachable
        );
        assert_eq!(level(&[(ADDRESS, library)]), Level::Unheld);
    }

    #[test]
    fn one_word_holds_one_of_the_blocks_that_have_had_its_address() {
        use Level::{Reachable, Unheld};
        let items = [true, true, false].map(buffer);
        let with_copies = |count| levels(&items, &vec![(ADDRESS, Holder::ROOT); count]);
        assert_eq!(with_copies(1), [Unheld, Unheld, Reachable]);
        assert_eq!(with_copies(2), [Unheld, Reachable, Reachable]);
    }
}
