//! Fits the pools into a check. Safe code; runs in a check, and does nothing without a pool.
//!
//! A pool's host blocks join the others in [`Blocks`], and its device blocks are in the inventory.
//! What is left to do here is that neither is held by the pool's own records. The traversals know
//! nothing of that: they read through [`Masked`] memory, in which those pointers are zero.
#![forbid(unsafe_code)]

pub mod libraries;
mod masked;
mod records;

use super::blocks::{Blocks, Reachability};
use super::roots::{Roots, Source, Trust};
use super::sites::{AllocatedBy, Sites};
use super::tally::Tally;
use crate::runtimes::pools::census::{Census, Piece};
use crate::runtimes::pools::stale::StaleWord;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, spans};
use libraries::Libraries;
use masked::Masked;

/// The memory of the blocks that are not slabs, in order and apart.
fn spans_of<'a>(pieces: impl Iterator<Item = &'a Piece>) -> Vec<Span> {
    let pieces = pieces.filter(|piece| piece.unused.is_none());
    spans::union(pieces.map(|piece| piece.block.span()).collect())
}

/// Corrects the roots. If there is a pool, returns the memory that every traversal must read.
pub fn prepare<'a>(
    census: Option<&Census>,
    memory: &'a dyn Memory,
    blocks: &Blocks,
    sites: &Sites,
    roots: &mut Roots,
) -> Option<Masked<'a>> {
    // PyTorch's cache abandons its records and its slabs at exit, which is no leak of the program's.
    let libraries = Libraries::new(sites);
    let mut all = records::of_libraries(&libraries, blocks);
    let starts = all.iter().map(|block| block.start).collect();
    roots.add(Source::Shim, Trust::All, starts, Vec::new());

    let census = census?;
    let on_host = spans_of(census.on_host.iter());
    let slabs = blocks.pooled().slab_spans();
    correct_roots(roots, memory, slabs, &on_host);
    let ignored = census.on_host.iter().filter(|it| it.block.is_ignored);
    let ignored = ignored.map(|piece| piece.block.allocation.address);
    roots.add(Source::Shim, Trust::All, ignored.collect(), Vec::new());

    let declared = spans::union([slabs, &census.records].concat());
    let declared = spans::subtract(declared, on_host.clone());
    all.extend(records::behind(&declared, memory, blocks, sites, roots));
    all.extend(declared.into_iter().chain(libraries.data()));
    let targets = spans_of(census.on_host.iter().chain(&census.elsewhere));
    let stale = stale_words(census, memory, blocks, &on_host);
    Some(Masked::new(memory, spans::union(all), targets, on_host).without(stale))
}

/// The pointers that freed blocks left behind, where nothing has happened to them since.
fn stale_words(
    census: &Census,
    memory: &dyn Memory,
    blocks: &Blocks,
    on_host: &[Span],
) -> Vec<Span> {
    let is_untouched = |&&(address, word): &&(usize, StaleWord)| {
        let slab = blocks.find_allocated(address).map(|found| found.block);
        !spans::contain(on_host, address)
            && slab.map(|it| (it.address, it.site.unscoped())) == word.slab
            && memory.word(address) == Some(word.value)
    };
    let untouched = census.stale.iter().filter(is_untouched);
    spans::union(
        untouched
            .map(|&(address, _)| address..address + WORD)
            .collect(),
    )
}

/// A block is no root, even in a variable or a mapping. The rest of a slab is one, since the slab
/// is never lost while it has blocks, and may have the only pointer to the next.
fn correct_roots(roots: &mut Roots, memory: &dyn Memory, slabs: &[Span], on_host: &[Span]) {
    for set in &mut roots.sets {
        if (set.source, set.trust) == (Source::Memory, Trust::All) {
            let written = slabs.iter().flat_map(|it| memory.written_parts(it.clone()));
            set.spans.extend(written);
        }
        if matches!(set.source, Source::Memory | Source::Resources) {
            let all = spans::union(std::mem::take(&mut set.spans));
            set.spans = spans::subtract(all, on_host.to_vec());
        }
    }
}

/// Adds what the classification does not see: the pools' calls, and their slabs' unused bytes.
pub fn count(blocks: &Blocks, sites: &Sites, tally: &mut Tally) {
    tally.allocs += blocks.pooled().allocs;
    for unused in &blocks.pooled().unused {
        if unused.size > 0 && sites.allocated_by(unused.site) != AllocatedBy::System {
            tally.add(unused, Reachability::Reachable, 0);
        }
    }
}
