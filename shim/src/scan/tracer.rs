//! Follows pointers from block to block. Safe code; runs in a check.
//!
//! Every step is a cache miss, so the work goes in batches: a batch's blocks are read, the table
//! entries that their words lead to are prefetched, and only then are those words looked up.
#![forbid(unsafe_code)]

use super::blocks::{Blocks, Marked};
use super::memory::Memory;
use crate::glibc::malloc;
use crate::sys::arch::{PAGE, prefetch};
use crate::sys::mask::Mask;
use crate::sys::memory::ReadWords;
use crate::sys::{Span, WORD};
use crate::track::allocator;
use crate::track::table::Block;

const BATCH_WORDS: usize = 512;
const BATCH_SPANS: usize = 48;
/// Above this it pays to ask which pages of a block were ever written.
const SPARSE: usize = 64 * PAGE;

pub struct Tracer<'a> {
    memory: &'a Memory<'a>,
    blocks: &'a Blocks<'a>,
    /// Memory that is yet to be read.
    pending: Vec<Span>,
    words: Vec<usize>,
    includes_slack: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(memory: &'a Memory<'a>, blocks: &'a Blocks<'a>) -> Self {
        Self {
            memory,
            blocks,
            pending: Vec::new(),
            words: vec![0; BATCH_WORDS],
            includes_slack: allocator::slack_is_used(),
        }
    }

    /// Only aligned words count.
    pub fn add_spans(&mut self, spans: &[Span]) {
        let aligned = spans
            .iter()
            .map(|span| span.start.next_multiple_of(WORD)..span.end);
        self.pending.extend(aligned);
    }

    #[inline(always)]
    pub fn add_block(&mut self, block: &Block) {
        let size = if self.includes_slack {
            self.usable_size(block)
        } else {
            block.size
        };
        let span = block.address..block.address + size;
        if size < SPARSE {
            self.pending.push(span);
        } else {
            self.pending.extend(self.memory.written_parts(span));
        }
    }

    /// A program that asks for a block's usable size may keep pointers in all of it.
    fn usable_size(&self, block: &Block) -> usize {
        // glibc's own function would follow a damaged header out of the heap.
        let usable = if allocator::has_known_chunks() {
            let header = self.memory.words(block.address - WORD);
            header.map_or(0, |[header]| malloc::usable_size(header))
        } else {
            allocator::recorded_usable_size(block)
        };
        // The program may have overwritten the header.
        usable.clamp(block.size, block.size * 2 + PAGE)
    }

    /// Shows `visit` each word of the added memory that points into a block, with that block, and
    /// goes on through the blocks for which it returns true.
    #[inline(always)]
    pub fn follow(&mut self, mut visit: impl FnMut(usize, &Marked) -> bool) {
        while !self.pending.is_empty() {
            for index in 0..self.read_batch() {
                let word = self.words[index];
                if let Some(found) = self.blocks.find(word)
                    && visit(word, &found)
                {
                    self.add_block(&found.block);
                }
            }
        }
    }

    /// As [`Self::follow`] for these words and the added memory, without going on: the blocks
    /// that `visit` accepts are left for a later call.
    pub fn follow_once(
        &mut self,
        words: &[usize],
        spans: &[Span],
        mut visit: impl FnMut(usize, &Marked) -> bool,
    ) {
        let earlier = std::mem::take(&mut self.pending);
        let mut accepted = Vec::new();
        let blocks = self.blocks;
        let mut consider = |word| {
            let found = blocks.find(word).filter(|found| visit(word, found));
            accepted.extend(found.map(|found| found.block));
        };
        words.iter().copied().for_each(&mut consider);
        self.add_spans(spans);
        while !self.pending.is_empty() {
            let count = self.read_batch();
            self.words[..count].iter().copied().for_each(&mut consider);
        }
        self.pending = earlier;
        accepted.iter().for_each(|block| self.add_block(block));
    }

    /// Reads some pending memory, and leaves those words that may be pointers at the front of
    /// `words`. Returns how many.
    fn read_batch(&mut self) -> usize {
        // Only in so short a loop do the misses of the TLB overlap.
        for span in self.pending.iter().rev().take(BATCH_SPANS) {
            prefetch(span.start);
            prefetch(span.end.min(span.start + 2 * 64).wrapping_sub(1));
        }
        let mut filled = 0;
        for _ in 0..BATCH_SPANS {
            let Some(span) = self.pending.pop_if(|_| filled < BATCH_WORDS) else {
                break;
            };
            let wanted = (span.len() / WORD).min(BATCH_WORDS - filled);
            let read = self
                .memory
                .read(span.start, &mut self.words[filled..filled + wanted]);
            filled += read;
            let mut next = span.start + read * WORD;
            if read < wanted {
                next = (next + 1).next_multiple_of(PAGE);
            }
            if next + WORD <= span.end {
                self.pending.push(next..span.end);
            }
        }
        let mut kept = 0;
        for first in (0..filled).step_by(Mask::CAPACITY) {
            let group = &self.words[first..filled.min(first + Mask::CAPACITY)];
            for offset in Mask::of(group, |&word| self.blocks.may_hold(word)) {
                let word = self.words[first + offset];
                self.blocks.prepare(word);
                self.words[kept] = word;
                kept += 1;
            }
        }
        kept
    }
}
