//! The pools' host blocks, which take the place of the slabs that they lie in. Safe code; runs in a
//! check.

use crate::events::watchers::Space;
use crate::heap::{Block, Family};
use crate::runtimes::pools::census::{Census, Footprint, Piece};
use crate::sys::sparse::Lazy;
use crate::sys::{Span, spans};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const CHUNK: usize = 1 << 20;

/// A scan byte for each block, by its place in order of address. Every check uses the same.
static SCAN_BYTES: [Lazy<AtomicU8, CHUNK>; 1 << 10] = [const { Lazy::new() }; _];

/// A block and its scan byte.
pub(super) type Entry = (Block, &'static AtomicU8);

#[derive(Default)]
pub struct Pooled {
    /// In order of address, and apart.
    pub(super) blocks: Vec<Entry>,
    /// In order and apart.
    slabs: Vec<Span>,
    /// Each slab, with the size of its part that is in no block.
    pub unused: Vec<Block>,
    /// How many blocks the pools have handed out.
    pub allocs: u64,
}

impl Pooled {
    /// `allocated` gives the block of malloc's around an address. `None` if the address space is
    /// used up.
    pub(super) fn new(census: &Census, allocated: impl Fn(usize) -> Option<Block>) -> Option<Self> {
        let mut pooled = Self {
            allocs: census.allocs[Space::Host as usize],
            ..Self::default()
        };
        let (footprint, mut last_slab) = (Footprint::of(&census.on_host), 0..0);
        for Piece { block, unused } in &census.on_host {
            let it = block.allocation;
            // Memcheck leaves a slab out of its report, and an annotated pool's tests rely on that.
            let is_shown = !block.is_annotated;
            let block = Block::new(it.address, it.size, Family::Malloc, it.site);
            if !last_slab.contains(&block.address)
                && let Some(slab) = allocated(block.address)
            {
                last_slab = slab.span();
                let unused = slab.size - footprint.bytes_in(&last_slab).unwrap_or(0);
                pooled.add_slab(slab, is_shown.then_some(unused));
            }
            match *unused {
                Some(unused) => pooled.add_slab(block, Some(unused)),
                None => pooled.add_block(block)?,
            }
        }
        pooled.slabs = spans::union(pooled.slabs);
        Some(pooled)
    }

    fn add_slab(&mut self, slab: Block, unused: Option<usize>) {
        self.slabs.push(slab.span());
        self.unused
            .extend(unused.map(|size| Block { size, ..slab }));
    }

    fn add_block(&mut self, block: Block) -> Option<()> {
        let index = self.blocks.len();
        let reachability = &SCAN_BYTES.get(index / CHUNK)?.get_or_map()?[index % CHUNK];
        reachability.store(0, Relaxed);
        self.blocks.push((block, reachability));
        Some(())
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The block that has `address`.
    pub(super) fn around(&self, address: usize) -> Option<Entry> {
        let after = self.blocks.partition_point(|(it, _)| it.address <= address);
        let found = self.blocks[..after].last().copied();
        found.filter(|(block, _)| span(block).contains(&address))
    }

    pub(super) fn has_any_in(&self, span: &Span) -> bool {
        let first = self
            .blocks
            .partition_point(|(it, _)| it.address < span.start);
        self.blocks
            .get(first)
            .is_some_and(|(it, _)| it.address < span.end)
    }

    #[inline(always)]
    pub(super) fn is_in_slab(&self, address: usize) -> bool {
        !self.is_empty() && spans::contain(&self.slabs, address)
    }

    /// Whether this is a pool's block.
    pub fn has(&self, block: &Block) -> bool {
        self.around(block.address)
            .is_some_and(|own| own.0 == *block)
    }

    pub fn slab_spans(&self) -> &[Span] {
        &self.slabs
    }

    /// In order and apart.
    pub fn block_spans(&self) -> Vec<Span> {
        self.blocks.iter().map(|(block, _)| span(block)).collect()
    }
}

/// An empty block is held by a pointer to its address.
fn span(block: &Block) -> Span {
    block.address..block.address + block.size.max(1)
}
