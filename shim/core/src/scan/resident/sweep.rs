//! Goes through the live blocks in order of address, and measures them and the free memory between
//! them. Safe code; runs in a check.

use super::pins::Pins;
use super::residency::Residency;
use crate::glibc::free_chunks::{self, FreeChunks, Heap};
use crate::heap::Block;
use crate::scan::heaps;
use crate::sys::memory::Memory;
use crate::sys::{Span, pages, spans};
use leakshim_schema::Amount;

#[derive(Default)]
pub struct Sums {
    pub requested: Amount,
    /// The resident bytes of the blocks that lie in the heaps.
    pub live: usize,
    pub trimmable: usize,
    pub pins: Pins,
    /// The memory of the other blocks.
    pub elsewhere: Vec<Span>,
}

pub struct Sweep<'a> {
    memory: &'a dyn Memory,
    residency: &'a Residency,
    /// If the allocator is glibc's.
    free_chunks: Option<FreeChunks<'a>>,
    /// Those that are not done yet, in order and apart.
    heaps: &'a [Heap],
    /// Where the last block of the first of those ends, or zero.
    reached: usize,
    sums: Sums,
}

impl<'a> Sweep<'a> {
    pub fn new(
        memory: &'a dyn Memory,
        residency: &'a Residency,
        heaps: &'a [Heap],
        free_chunks: Option<FreeChunks<'a>>,
    ) -> Self {
        Self {
            memory,
            residency,
            free_chunks,
            heaps,
            reached: 0,
            sums: Sums::default(),
        }
    }

    pub fn block(&mut self, block: &Block) {
        let (bytes, blocks) = (block.size as u64, 1);
        self.sums.requested += Amount { bytes, blocks };
        self.end_heaps_below(block.address);
        let heap = self.heaps.first();
        let Some(heap) = heap.filter(|heap| heap.span.contains(&block.address)) else {
            let extent = heaps::extent(self.memory, block.span());
            return self.sums.elsewhere.push(extent);
        };
        let has_header = self.free_chunks.is_some();
        let chunk = has_header.then(|| free_chunks::chunk_of(self.memory, block.address));
        // The program may have overwritten the header.
        let fits = |chunk: &Span| chunk.end <= pages::around(block.span()).end + 64;
        let extent = chunk.flatten().filter(fits).unwrap_or(block.span());
        let start = self.reached.max(heap.span.start);
        let extent = spans::overlap(&extent, &(start..heap.span.end));
        self.gap(heap, start..extent.start);
        self.sums.live += self.residency.of(&extent);
        self.sums.pins.block(block);
        self.reached = extent.end;
    }

    fn end_heaps_below(&mut self, address: usize) {
        while let Some((heap, rest)) = self.heaps.split_first()
            && heap.span.end <= address
        {
            if self.free_chunks.is_some() {
                self.sums.pins.end_run();
            }
            self.gap(heap, self.reached.max(heap.span.start)..heap.span.end);
            self.sums.pins.end_run();
            (self.heaps, self.reached) = (rest, 0);
        }
    }

    fn gap(&mut self, heap: &Heap, gap: Span) {
        let (residency, sums) = (self.residency, &mut self.sums);
        if let Some(chunks) = &self.free_chunks {
            sums.pins.gap(residency.of(&gap));
            return chunks.trimmable(heap, gap, |pages| sums.trimmable += residency.of(&pages));
        }
        let whole = pages::inside(gap.clone());
        if whole.start > gap.end {
            return sums.pins.widen(residency.of(&gap));
        }
        sums.pins.widen(residency.of(&(gap.start..whole.start)));
        sums.pins.end_run();
        sums.pins.unpinned += residency.of(&whole);
        sums.pins.widen(residency.of(&(whole.end..gap.end)));
    }

    pub fn finish(mut self) -> Sums {
        self.end_heaps_below(usize::MAX);
        self.sums
    }
}
