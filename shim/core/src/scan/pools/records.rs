//! Finds the heap blocks and the variables that are a pool's records. Safe code; runs in a check.

use super::libraries::Libraries;
use super::masked::Masked;
use crate::scan::blocks::{BlockRef, Blocks, Reachability};
use crate::scan::flood_fill::FloodFill;
use crate::scan::roots::Roots;
use crate::scan::sites::Sites;
use crate::sys::Span;
use crate::sys::arch::ADDRESS_BITS;
use crate::sys::memory::Memory;

fn claim(found: &BlockRef) -> bool {
    let is_new = found.reachability() == Reachability::Unreached;
    found.set(Reachability::Reachable);
    is_new
}

/// The heap blocks to which only `declared` leads, such as the nodes of a map that lies there.
///
/// A pool may also point to its owner, and through that to most of the program. So all that the
/// program can reach in another way is found first, and left out.
pub fn behind(
    declared: &[Span],
    memory: &dyn Memory,
    blocks: &Blocks,
    sites: &Sites,
    roots: &Roots,
) -> Vec<Span> {
    if declared.is_empty() {
        return Vec::new();
    }
    let masked = |hidden: Span| {
        let on_host = blocks.pooled().block_spans();
        Masked::new(memory, declared.to_vec(), vec![hidden], on_host)
    };
    let opaque = masked(0..1 << ADDRESS_BITS);
    let mut flood = FloodFill::new(&opaque, blocks, sites);
    for set in &roots.sets {
        flood.read(&set.words, &set.spans, |_, found| claim(found));
    }
    flood.follow(|_, found| claim(found));

    let (plain, mut records) = (masked(0..0), Vec::new());
    let mut flood = FloodFill::new(&plain, blocks, sites);
    for span in declared {
        flood.add_spans(&memory.written_parts(span.clone()));
    }
    flood.follow(|_, found| {
        let is_record = !blocks.pooled().has(&found.block) && claim(found);
        records.extend(is_record.then(|| found.block.span()));
        is_record
    });
    blocks.reset();
    records
}

/// The heap blocks that the libraries' code made.
pub fn of_libraries(libraries: &Libraries<'_>, blocks: &Blocks) -> Vec<Span> {
    let mut records = Vec::new();
    if libraries.data().next().is_some() {
        blocks.for_each(|found| {
            if libraries.have_made(found.block.site) && !blocks.pooled().has(&found.block) {
                records.push(found.block.span());
            }
        });
    }
    records
}
