//! Floods the host's blocks from some starting points. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Blocks};
use super::references::References;
use super::sites::Sites;
use super::tracer::{Order, Tracer, Word, Worklist};
use crate::heap::Block;
use crate::sys::Span;
use crate::sys::memory::Memory;

/// A [`Tracer`] whose visitors see blocks, and say whether to go on through each.
pub struct FloodFill<'a> {
    tracer: Tracer<'a>,
    blocks: &'a Blocks<'a>,
    python: Option<References<'a>>,
}

#[inline(always)]
fn add(python: Option<&References<'_>>, block: &Block, worklist: &mut Worklist<'_, ()>) {
    match python {
        None => worklist.add_block(block.span(), ()),
        Some(python) => python.add_block(block, (), worklist),
    }
}

#[inline(always)]
fn step(
    blocks: &Blocks,
    python: Option<&References<'_>>,
    word: Word<()>,
    worklist: &mut Worklist<'_, ()>,
    visit: &mut impl FnMut(usize, &BlockRef) -> bool,
) {
    if let Some(found) = blocks.find(word.value)
        && let Some(value) = python.map_or(Some(word.value), |it| it.resolve(word.value, &found))
        && visit(value, &found)
    {
        add(python, &found.block, worklist);
    }
}

impl<'a> FloodFill<'a> {
    pub fn new(memory: &'a dyn Memory, blocks: &'a Blocks<'a>, sites: &'a Sites) -> Self {
        let tracer = Tracer::new(memory, Order::DepthFirst);
        let python = References::new(memory, sites);
        Self {
            tracer,
            blocks,
            python,
        }
    }

    #[inline(always)]
    pub fn add_block(&mut self, block: &Block) {
        add(self.python.as_ref(), block, &mut self.tracer.worklist);
    }

    /// What the Python weak references that have been read so far point to.
    pub fn take_referents(&self) -> Vec<usize> {
        self.python
            .as_ref()
            .map(|it| it.referents.take())
            .unwrap_or_default()
    }

    pub fn add_spans(&mut self, spans: &[Span]) {
        for span in spans {
            self.tracer.worklist.add_span(span.clone(), ());
        }
    }

    /// Shows `visit` each word of the added memory that points into a block, with that block, and
    /// goes on through the blocks for which it returns true.
    #[inline(always)]
    pub fn follow(&mut self, mut visit: impl FnMut(usize, &BlockRef) -> bool) {
        let (blocks, python) = (self.blocks, self.python.as_ref());
        self.tracer.follow(
            blocks,
            #[inline(always)]
            |word, worklist| step(blocks, python, word, worklist, &mut visit),
        );
    }

    /// As [`Self::follow`] for these words and spans, without going on: the blocks that `visit`
    /// accepts are left for a later call.
    pub fn read(
        &mut self,
        words: &[usize],
        spans: &[Span],
        mut visit: impl FnMut(usize, &BlockRef) -> bool,
    ) {
        let (blocks, python) = (self.blocks, self.python.as_ref());
        self.tracer
            .read(words, spans, (), blocks, |word, worklist| {
                step(blocks, python, word, worklist, &mut visit)
            });
    }
}
