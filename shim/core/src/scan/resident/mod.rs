//! Splits the resident set by use, without touching a page that is not resident. Safe code; runs in
//! a check.
#![forbid(unsafe_code)]

mod pins;
mod residency;
mod sweep;

use super::blocks::Blocks;
use super::heaps;
use super::process_memory::ProcessMemory;
use super::roots::may_hold_pointers;
use super::stacks::Stacks;
use super::stop::World;
use crate::gaps::Gap;
use crate::glibc::free_chunks::{FreeChunks, Heap};
use crate::glibc::{self, loader};
use crate::heap::table::Leaf;
use crate::sys::memory::Memory;
use crate::sys::procfs::{self, Mapping};
use crate::sys::{Span, pages, spans};
use crate::threads::{thread, thread_stacks};
use crate::unwind::SiteId;
use crate::{allocator, config, mappings};
use leakshim_schema::{ResidentFigures, ResidentParts};
use once_cell::race::OnceBox;
use pins::Pinning;
use residency::Residency;
use sweep::Sweep;

#[derive(Clone)]
pub struct Measurement {
    pub figures: ResidentFigures,
    pub pins: Vec<(SiteId, Pinning)>,
}

/// It lies on the checks' heap, and only later checks read it.
static BEFORE_EXIT: OnceBox<Measurement> = OnceBox::new();

/// Whether [`settle`] has yet to be called. May run anywhere.
pub fn is_unsettled() -> bool {
    config::get().resident && BEFORE_EXIT.get().is_none()
}

/// Measures for the last check, before the exit handlers free what the program has been using.
pub fn settle(world: &World) {
    if let Some(mut found) = is_unsettled().then(|| measure(world)).flatten() {
        found.figures.is_before_exit = true;
        let _ = BEFORE_EXIT.set(Box::new(found));
    }
}

/// It comes first in a check, since the scan pages memory in.
pub fn for_check(world: &World) -> Option<Measurement> {
    match is_unsettled() {
        true => measure(world),
        false => BEFORE_EXIT.get().cloned(),
    }
}

/// `None` where the check is incomplete for the same reason.
fn measure(world: &World) -> Option<Measurement> {
    (!Gap::HiddenAllocator.is_open()).then_some(())?;
    let (all, figures): (Vec<_>, Vec<_>) = procfs::resident().ok()?.into_iter().unzip();
    let memory: &dyn Memory = &ProcessMemory::open(&all, world.is_stopped());
    let residency = Residency::new(memory, &figures, &own_memory(memory));
    let blocks = Blocks::index(memory, Leaf::all());

    let arena = heaps::main_arena(memory);
    let heaps = heaps_of(memory, &blocks, arena.as_ref())?;
    let is_glibc = allocator::has_known_chunks();
    let free_chunks = is_glibc.then(|| FreeChunks::new(memory, &heaps, arena));
    let mut sweep = Sweep::new(memory, &residency, &heaps, free_chunks);
    blocks.for_each_forwarded(|found| sweep.block(&found.block));
    let sums = sweep.finish();

    // A stack may lie in a block or in static data, so each part gets what the earlier ones leave.
    let mut taken = Vec::new();
    let mut take = |wanted: Vec<Span>| {
        let left = spans::subtract(spans::union(wanted), taken.clone());
        taken.extend_from_slice(&left);
        residency.of_all(&left)
    };
    let in_heaps = take(heaps.iter().map(|heap| heap.span.clone()).collect());
    let (elsewhere, stacks) = (take(sums.elsewhere), take(stacks_of(memory, world)?));
    let files = take(files_of(memory));
    let unlisted_files = match figures.iter().all(Option::is_none) {
        true => procfs::resident_in_files().unwrap_or(0),
        false => 0,
    };
    let figures = ResidentFigures {
        parts: ResidentParts {
            live: (sums.live + elsewhere) as u64,
            free: (in_heaps - sums.live) as u64,
            mappings: (residency.total() - in_heaps - elsewhere - stacks - files) as u64,
            stacks: stacks as u64,
            files: (files + unlisted_files) as u64,
            own: residency.left_out as u64,
        },
        requested: sums.requested,
        unpinned: sums.pins.unpinned as u64,
        trimmable: is_glibc.then_some(sums.trimmable as u64),
        is_before_exit: false,
        is_estimate: residency.unplaced > residency.total() / 50,
    };
    let pins = sums.pins.chief();
    Some(Measurement { figures, pins })
}

/// In order and apart.
fn own_memory(memory: &dyn Memory) -> Vec<Span> {
    let held = thread::all().flat_map(|thread| thread.quarantine.queued());
    let held = held.map(|block| heaps::extent(memory, block));
    let image = pages::around(loader::shim_span());
    spans::union(held.chain(pages::own_mappings()).chain([image]).collect())
}

/// In order and apart.
fn heaps_of(memory: &dyn Memory, blocks: &Blocks, arena: Option<&Span>) -> Option<Vec<Heap>> {
    let mut found = heaps::usual(memory, &mappings::all()?);
    let usual = spans::union(found.clone());
    let top = heaps::stray_top(memory, arena);
    let mut has_others = top.is_some();
    blocks.for_each_forwarded(|found| {
        has_others = has_others
            || !spans::contain(&usual, found.block.address)
                && heaps::is_stray(memory, &found.block);
    });
    if has_others {
        // Every mapping is searched, since a heap may have nothing left in it but free memory.
        let may_be_heap = |it: &&Mapping| may_hold_pointers(it) && it.writable && !it.shared;
        let mappings = memory.mappings().iter().filter(may_be_heap);
        let written = mappings.flat_map(|it| memory.written_parts(it.span.clone()));
        let known = usual.into_iter().chain(pages::own_mappings()).collect();
        let others = spans::subtract(written.collect(), known);
        found.extend(heaps::unusual(memory, &others, top));
    }
    // Each of glibc's heaps has its own chain of chunks, but another allocator's block may lie
    // across two mappings.
    if !allocator::is_glibc() {
        found = spans::union(found);
    }
    found.retain(|span| !span.is_empty());
    found.sort_unstable_by_key(|span| span.start);
    found.dedup_by(|later, first| later.start < first.end);
    let heaps = found.into_iter().map(|span| Heap::new(memory, span));
    Some(heaps.collect())
}

/// With those that glibc keeps from finished threads.
fn stacks_of(memory: &dyn Memory, world: &World) -> Option<Vec<Span>> {
    let stacks = Stacks {
        memory,
        threads: &world.threads,
        registry: &thread_stacks::snapshot()?,
    };
    let threads = stacks.known_threads().into_iter();
    let mapped = threads.filter_map(|pointer| glibc::threads::stack(memory, pointer));
    let main = memory.mappings().iter().filter(|it| it.name == b"[stack]");
    Some(mapped.chain(main.map(|it| it.span.clone())).collect())
}

fn files_of(memory: &dyn Memory) -> Vec<Span> {
    // Shared memory and devices have the names of files.
    const NO_FILES: [&[u8]; 4] = [b"/dev/", b"/memfd:", b"/SYSV", b"/anon_hugepage"];
    let is_file = |mapping: &&Mapping| {
        mapping.is_file() && !NO_FILES.iter().any(|start| mapping.name.starts_with(start))
    };
    let files = memory.mappings().iter().filter(is_file);
    // Static data that starts as zero is in no file.
    let segments = loader::objects().flat_map(|object| object.segments().map(pages::around));
    files.map(|it| it.span.clone()).chain(segments).collect()
}
