//! The one traversal of memory, which the classification and the search for holders share. Safe code;
//! runs in a check.
//!
//! A [`Tracer`] has a worklist of spans. It reads them, and shows a visitor each word that may point
//! to something. The visitor decides what that means, and adds the blocks that it wants read next.
//! Each span carries a tag of the visitor's choosing, such as the path by which it was reached.
//!
//! Every step is a cache miss, so the work goes in batches: a batch's spans are read, the table
//! entries that their words lead to are prefetched, and only then are those words visited.
#![forbid(unsafe_code)]

use crate::allocator;
use crate::sys::arch::{page_size, prefetch};
use crate::sys::mask::Mask;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};

const BATCH_WORDS: usize = 512;
pub const BATCH_SPANS: usize = 48;
/// Above this it pays to ask which pages of a block were ever written.
const SPARSE: usize = 256 << 10;

/// What a traversal is looking for.
pub trait Targets {
    /// A quick test that most words fail.
    fn may_hold(&self, word: usize) -> bool;

    /// The word is about to be visited.
    fn prefetch(&self, _word: usize) {}
}

/// A word that may point to a target.
#[derive(Clone, Copy)]
pub struct Word<T> {
    pub value: usize,
    /// Where it was found. Zero for a register, and in a traversal without tags.
    pub address: usize,
    pub tag: T,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Order {
    /// The quickest, and it needs least memory.
    DepthFirst,
    /// Spans are read in the order in which they were added.
    BreadthFirst,
}

/// The spans that are yet to be read.
pub struct Worklist<'a, T> {
    memory: &'a dyn Memory,
    /// In a depth-first traversal, all of them. In a breadth-first one, the next level.
    added: Vec<(Span, T)>,
    /// A program that asks for a block's usable size may keep pointers in all of it.
    includes_slack: bool,
}

impl<T: Copy> Worklist<'_, T> {
    pub fn len(&self) -> usize {
        self.added.len()
    }

    /// Only its aligned words count.
    pub fn add_span(&mut self, span: Span, tag: T) {
        self.added.push((aligned(&span), tag));
    }

    /// For a host block.
    #[inline(always)]
    pub fn add_block(&mut self, mut block: Span, tag: T) {
        if self.includes_slack {
            block.end = block.start + self.memory.usable_size(block.clone());
        }
        match block.end - block.start < SPARSE {
            true => self.added.push((block, tag)),
            false => self.add_written_parts(block, tag),
        }
    }

    /// Touches no other page of `span`.
    pub fn add_written_parts(&mut self, span: Span, tag: T) {
        for part in self.memory.written_parts(span) {
            self.add_span(part, tag);
        }
    }
}

fn aligned(span: &Span) -> Span {
    span.start.next_multiple_of(WORD)..span.end
}

pub struct Tracer<'a, T = ()> {
    pub worklist: Worklist<'a, T>,
    order: Order,
    batch: Batch<T>,
}

impl<'a, T: Copy> Tracer<'a, T> {
    pub fn new(memory: &'a dyn Memory, order: Order) -> Self {
        let worklist = Worklist {
            memory,
            added: Vec::new(),
            includes_slack: allocator::slack_is_used(),
        };
        let batch = Batch {
            words: Box::new([0; _]),
            positions: Box::new([0; _]),
            count: 0,
            pieces: Vec::new(),
        };
        Self {
            worklist,
            order,
            batch,
        }
    }

    /// Reads the worklist until it is empty.
    #[inline(always)]
    pub fn follow(
        &mut self,
        targets: &impl Targets,
        mut visit: impl FnMut(Word<T>, &mut Worklist<'a, T>),
    ) {
        let mut level = Vec::new();
        loop {
            if self.order == Order::BreadthFirst && level.is_empty() {
                std::mem::swap(&mut level, &mut self.worklist.added);
                level.reverse();
            }
            let spans = match self.order {
                Order::DepthFirst => &mut self.worklist.added,
                Order::BreadthFirst => &mut level,
            };
            if spans.is_empty() {
                return;
            }
            self.batch.read(self.worklist.memory, spans, targets);
            self.batch.for_each(|word| visit(word, &mut self.worklist));
        }
    }

    /// Reads these words and spans in order, and no further: what `visit` adds waits for
    /// [`Self::follow`].
    pub fn read(
        &mut self,
        words: &[usize],
        spans: &[Span],
        tag: T,
        targets: &impl Targets,
        mut visit: impl FnMut(Word<T>, &mut Worklist<'a, T>),
    ) {
        for &value in words.iter().filter(|&&word| targets.may_hold(word)) {
            visit(
                Word {
                    value,
                    address: 0,
                    tag,
                },
                &mut self.worklist,
            );
        }
        let mut spans: Vec<_> = spans
            .iter()
            .rev()
            .map(|span| (aligned(span), tag))
            .collect();
        while !spans.is_empty() {
            self.batch.read(self.worklist.memory, &mut spans, targets);
            self.batch.for_each(|word| visit(word, &mut self.worklist));
        }
    }
}

/// The words of a few spans.
struct Batch<T> {
    /// The first `count` may be pointers.
    words: Box<[usize; BATCH_WORDS]>,
    count: usize,
    /// Where each of those stood among all the words that were read.
    positions: Box<[u16; BATCH_WORDS]>,
    pieces: Vec<Piece<T>>,
}

/// The part of a batch that came from one span.
struct Piece<T> {
    positions: std::ops::Range<usize>,
    start: usize,
    tag: T,
}

impl<T: Copy> Batch<T> {
    /// Without tags, the words need not be traced back to their spans.
    const HAS_TAGS: bool = size_of::<T>() != 0;

    /// Takes spans from the end of `spans`, and puts back what does not fit.
    fn read(&mut self, memory: &dyn Memory, spans: &mut Vec<(Span, T)>, targets: &impl Targets) {
        // Only in so short a loop do the misses of the TLB overlap.
        for (span, _) in spans.iter().rev().take(BATCH_SPANS) {
            prefetch(span.start);
            prefetch(span.end.min(span.start + 2 * 64).wrapping_sub(1));
        }
        self.pieces.clear();
        let mut filled = 0;
        for _ in 0..BATCH_SPANS {
            let Some((span, tag)) = spans.pop_if(|_| filled < BATCH_WORDS) else {
                break;
            };
            let wanted = (span.len() / WORD).min(BATCH_WORDS - filled);
            let read = memory.read(span.start, &mut self.words[filled..filled + wanted]);
            if Self::HAS_TAGS || self.pieces.is_empty() {
                self.pieces.push(Piece {
                    positions: filled..filled + read,
                    start: span.start,
                    tag,
                });
            }
            filled += read;
            let mut next = span.start + read * WORD;
            if read < wanted {
                next = (next + 1).next_multiple_of(page_size());
            }
            if next + WORD <= span.end {
                spans.push((next..span.end, tag));
            }
        }
        let mut kept = 0;
        for first in (0..filled).step_by(Mask::CAPACITY) {
            let group = &self.words[first..filled.min(first + Mask::CAPACITY)];
            for offset in Mask::of(group, |&word| targets.may_hold(word)) {
                let word = self.words[first + offset];
                targets.prefetch(word);
                self.words[kept] = word;
                if Self::HAS_TAGS {
                    self.positions[kept] = (first + offset) as u16;
                }
                kept += 1;
            }
        }
        self.count = kept;
    }

    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(Word<T>)) {
        let mut pieces = self.pieces.iter();
        let Some(mut piece) = pieces.next() else {
            return;
        };
        for (&value, &position) in self.words[..self.count].iter().zip(&*self.positions) {
            let mut address = 0;
            if Self::HAS_TAGS {
                let position = usize::from(position);
                while position >= piece.positions.end {
                    piece = pieces.next().expect("every word lies in a piece");
                }
                address = piece.start + (position - piece.positions.start) * WORD;
            }
            visit(Word {
                value,
                address,
                tag: piece.tag,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::with_each_page_size;
    use crate::sys::testing::Array;

    const START: usize = 0x10000;

    struct NotZero;

    impl Targets for NotZero {
        fn may_hold(&self, word: usize) -> bool {
            word != 0
        }
    }

    #[test]
    fn each_word_comes_with_its_address_and_its_spans_tag() {
        with_each_page_size(|| {
            let mut memory = Array::zeroed(START, 4 * page_size());
            let places = [
                START + 8,
                START + page_size() + 16,
                START + 2 * page_size(),
                START + 4 * page_size() - 8,
            ];
            places.iter().for_each(|&place| memory.set(place, !place));
            let (mut tracer, mut seen) = (Tracer::new(&memory, Order::BreadthFirst), Vec::new());
            tracer
                .worklist
                .add_span(START + 1..START + 2 * page_size(), 'a');
            // This runs on past the end of what can be read.
            tracer
                .worklist
                .add_span(START + 2 * page_size()..START + 6 * page_size(), 'b');
            tracer.follow(&NotZero, |word, _| {
                seen.push((!word.value, word.address, word.tag))
            });
            let expected = places
                .into_iter()
                .zip("aabb".chars())
                .map(|(at, tag)| (at, at, tag));
            assert_eq!(seen, Vec::from_iter(expected));
        });
    }

    #[test]
    fn breadth_first_finishes_each_level_before_the_next() {
        // A binary tree of 255 nodes, in which node n points to nodes 2n and 2n + 1.
        let (mut memory, node) = (Array::zeroed(START, page_size()), |number: usize| {
            START + 16 * number
        });
        (2..256).for_each(|child| memory.set(START + 8 * child, node(child)));
        let (mut tracer, mut seen) = (Tracer::new(&memory, Order::BreadthFirst), Vec::new());
        tracer.worklist.add_block(node(1)..node(2), 1);
        tracer.follow(&NotZero, |word, worklist| {
            seen.push((word.value, word.tag));
            worklist.add_block(word.value..word.value + 16, word.tag + 1);
        });
        assert_eq!(
            seen,
            Vec::from_iter((2..256).map(|child| (node(child), child.ilog2())))
        );
    }
}
