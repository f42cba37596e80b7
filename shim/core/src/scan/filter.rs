//! Tells most words that point to no block from those that may, at a glance. Safe code; runs in a
//! check.
#![forbid(unsafe_code)]

use crate::sys::Span;

const SIZE: usize = 1 << 14;
const FINEST_SHIFT: u32 = 16;

pub struct Filter {
    lowest: usize,
    extent: usize,
    /// Addresses are cut into pieces of `1 << shift` bytes, which share the entries in turn.
    shift: u32,
    is_used: Box<[bool; SIZE]>,
}

impl Default for Filter {
    fn default() -> Self {
        Self::admitting(std::iter::empty())
    }
}

impl Filter {
    pub fn admitting(spans: impl Iterator<Item = Span> + Clone) -> Self {
        let lowest = spans.clone().map(|span| span.start).min().unwrap_or(0);
        let highest = spans.clone().map(|span| span.end).max().unwrap_or(0);
        let bytes: usize = spans.clone().map(|span| span.len()).sum();
        // The pieces are as small as leaves most of the entries unused.
        let piece = (bytes / (SIZE / 8)).next_power_of_two();
        let shift = piece.ilog2().max(FINEST_SHIFT);
        let mut is_used = Box::new([false; SIZE]);
        for piece in spans.flat_map(|span| span.start >> shift..=span.end >> shift) {
            is_used[piece % SIZE] = true;
        }
        Self {
            lowest,
            extent: highest - lowest,
            shift,
            is_used,
        }
    }

    /// True for every address in the spans, and for few others.
    #[inline(always)]
    pub fn admits(&self, word: usize) -> bool {
        (word.wrapping_sub(self.lowest) < self.extent) & self.is_used[(word >> self.shift) % SIZE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_address_of_a_span_is_turned_away(spans in vec((0..1_usize << 47, 1..1_usize << 32), 1..8)) {
            let spans: Vec<Span> = spans.into_iter().map(|(start, length)| start..start + length).collect();
            let filter = Filter::admitting(spans.iter().cloned());
            for span in spans {
                for address in [span.start, span.start.midpoint(span.end), span.end - 1] {
                    prop_assert!(filter.admits(address));
                }
            }
        }
    }

    #[test]
    fn small_numbers_and_far_addresses_are() {
        let filter =
            Filter::admitting([1 << 40..(1 << 40) + 4096, 3 << 40..(3 << 40) + 4096].into_iter());
        for word in [0, 1000, (2 << 40) + (1 << 20), usize::MAX] {
            assert!(!filter.admits(word), "{word:x}");
        }
    }
}
