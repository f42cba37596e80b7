//! Finds the resources that a word points to. Safe code; runs in a check.

use crate::runtimes::inventory::Inventory;
use crate::scan::blocks::{Blocks, is_plausible_with_tag, untagged};
use crate::scan::tracer::Targets;
use crate::sys::Span;

const FILTER_SHIFT: u32 = 12;
const FILTER_SIZE: usize = 1 << 18;

/// Values that point to one resource: the first to its start, and the rest into it.
struct Target {
    span: Span,
    index: usize,
    /// The highest end of this target and the earlier ones.
    reach: usize,
}

pub struct ResourceIndex {
    /// In order of their start. They may overlap.
    targets: Vec<Target>,
    /// By page, whether a target may lie there. It looks at none of the bits that a tag uses.
    filter: Box<[bool; FILTER_SIZE]>,
}

/// Every process has many such words, which look like pointers into a block at 0x200000000.
fn is_two_small_ints(word: usize) -> bool {
    word & !0xff_0000_ffff == 0
}

/// The values that point to each of the inventory's items.
pub fn spans_of(inventory: &Inventory, blocks: &Blocks) -> Vec<(Span, usize)> {
    let mut spans = inventory.targets.clone();
    // Registered memory is often an aligned part of the block whose address the program keeps.
    let registered = inventory
        .items
        .iter()
        .zip(0..)
        .filter(|(item, _)| item.is_host_memory);
    spans.extend(registered.filter_map(|(item, index)| {
        let start = blocks.find(item.allocation.address)?.block.address;
        Some((start..start + 1, index))
    }));
    spans
}

impl ResourceIndex {
    /// Each span comes with the number by which [`Self::find`] names its resource.
    pub fn new(mut spans: Vec<(Span, usize)>) -> Self {
        spans.sort_unstable_by_key(|(span, index)| (span.start, *index));
        let mut filter = vec![false; FILTER_SIZE];
        for (span, _) in &spans {
            let pages = span.start >> FILTER_SHIFT..=span.end >> FILTER_SHIFT;
            pages
                .take(FILTER_SIZE)
                .for_each(|page| filter[page % FILTER_SIZE] = true);
        }
        let targets = spans.into_iter().scan(0, |reach, (span, index)| {
            *reach = span.end.max(*reach);
            Some(Target {
                span,
                index,
                reach: *reach,
            })
        });
        Self {
            targets: targets.collect(),
            filter: filter.try_into().expect("it has that length"),
        }
    }

    /// Each resource that `word` points to, the highest number first among those that start at one
    /// address, and whether it points to the start.
    pub fn find(&self, word: usize) -> impl Iterator<Item = (usize, bool)> {
        // A handle may use all 64 bits, so a word is tried both as it is and without its tag.
        let addresses = [
            Some(word),
            Some(untagged(word)).filter(|&address| address != word),
        ];
        addresses.into_iter().flatten().flat_map(move |address| {
            let after = self
                .targets
                .partition_point(|target| target.span.start <= address);
            let earlier = self.targets[..after].iter().rev();
            let candidates = earlier.take_while(move |target| target.reach > address);
            candidates.filter_map(move |Target { span, index, .. }| {
                let points_inside = span.contains(&address)
                    && !is_two_small_ints(address)
                    && (word == address || is_plausible_with_tag(word, span.start));
                (word == span.start || points_inside).then_some((*index, word == span.start))
            })
        })
    }
}

impl Targets for ResourceIndex {
    #[inline(always)]
    fn may_hold(&self, word: usize) -> bool {
        self.filter[(word >> FILTER_SHIFT) % FILTER_SIZE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(word: usize) -> Vec<(usize, bool)> {
        const BUFFER: usize = 0x7f00_0000_0000;
        let spans = [
            BUFFER..BUFFER + 4096,
            BUFFER + 512..BUFFER + 1024,
            2 << 32..3 << 32,
            usize::MAX - 9..usize::MAX - 8,
        ];
        let index = ResourceIndex::new(spans.into_iter().zip(0..).collect());
        index.find(word).filter(|_| index.may_hold(word)).collect()
    }

    #[test]
    fn a_word_points_to_every_target_around_it() {
        assert_eq!(found(0x7f00_0000_0200), [(1, true), (0, false)]);
        assert_eq!(found(0x7f00_0000_0400), [(0, false)]);
        assert_eq!(found(0x7f00_0000_1000), []);
        assert_eq!(found(usize::MAX - 9), [(3, true)]);
    }

    #[test]
    fn a_tag_counts_only_near_the_start_and_never_as_the_start() {
        assert_eq!(found(0xbeef_7f00_0000_0000), [(0, false)]);
        assert_eq!(found(0xbeef_7f00_0000_0800), []);
    }

    #[test]
    fn two_small_ints_are_no_pointer_into_a_block() {
        assert_eq!(found(2 << 32), [(2, true)]);
        assert_eq!(found(2 << 32 | 7), []);
        assert_eq!(found(2 << 32 | 0x10_0000), [(2, false)]);
    }
}
