//! Finds the roots of a stopped process. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Blocks;
use super::heaps;
use super::roots::{Roots, Source, Trust, may_hold_pointers};
use super::sites::Sites;
use super::stacks::Stacks;
use crate::allocator;
use crate::events::callbacks;
use crate::glibc::tls::StaticTls;
use crate::glibc::{self, loader};
use crate::heap::{Block, resizing};
use crate::mappings::Owner;
use crate::runtimes::inventory::{Inventory, Item};
use crate::sys::elf::Object;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, pages, spans};
use crate::threads::thread;
use crate::unwind::modules::{self, Module, Role};

const UNKNOWN_HEAP: &str = "glibc's malloc has a heap of a form that leakshim does not know, so \
                            freed memory may hide leaks";
const UNKNOWN_STACK: &str = "glibc describes a thread's stack in a form that leakshim does not \
                             know, so old pointers there may hide leaks";

pub fn find(
    stacks: &Stacks<'_>,
    blocks: &Blocks,
    owners: &[(Span, Owner)],
    sites: &Sites,
    inventory: Option<&Inventory>,
) -> Roots {
    let mut roots = Roots::default();
    let arena = heaps::main_arena(stacks.memory);
    let libc_trust = match arena.is_some() || !allocator::is_glibc() {
        true => Trust::NotChunks,
        false => Trust::StartsOnly,
    };
    let all = roots.live_memory(stacks, blocks, owners, arena, sites.has_threaded_parent());
    let within = |module: Span| {
        let parts = spans::overlapping(&all, &module).iter();
        parts.map(move |span| spans::overlap(span, &module))
    };
    roots.runtime = modules_with(&[Role::Runtime, Role::Loader])
        .flat_map(within)
        .collect();

    let mut libc: Vec<Span> = within(glibc::code::main_library_span()).collect();
    let mut idle_frames = Vec::new();
    for thread in stacks.threads {
        libc.push(thread.live_from.max(thread.idle_frames.end)..thread.allocator_frames_end);
        idle_frames.push(thread.idle_frames.clone());
        idle_frames.extend_from_slice(&thread.interrupted_frames);
    }
    let programs = spans::subtract(all, [&*libc, &idle_frames].concat());
    if let Some(inventory) = inventory {
        roots.add_resources(inventory, stacks.memory, &programs);
    }
    roots.add(Source::Memory, Trust::All, Vec::new(), programs);
    roots.add(Source::Libc, libc_trust, Vec::new(), libc);
    roots.add(Source::Libc, Trust::RuntimeBlocks, Vec::new(), idle_frames);

    for index in 0..stacks.threads.len() {
        roots.add_thread(index, stacks, blocks);
    }
    let arguments = stacks
        .registry
        .starting
        .values()
        .map(|new_thread| new_thread.argument);
    roots.add(
        Source::NewThreads,
        Trust::NotChunks,
        arguments.collect(),
        Vec::new(),
    );
    roots.add(
        Source::Shim,
        Trust::All,
        callbacks::data().collect(),
        resizing::blocks().collect(),
    );
    roots
}

impl Roots {
    /// Every written page, less the memory of the shim and of the allocator, and the dead stacks.
    fn live_memory(
        &mut self,
        stacks: &Stacks<'_>,
        blocks: &Blocks,
        owners: &[(Span, Owner)],
        arena: Option<Span>,
        has_threaded_parent: bool,
    ) -> Vec<Span> {
        let memory = stacks.memory;
        let mappings = memory
            .mappings()
            .iter()
            .filter(|mapping| may_hold_pointers(mapping));
        let candidates = mappings.map(|mapping| mapping.span.clone()).collect();
        let known_threads = stacks.known_threads();
        let stray_top = heaps::stray_top(memory, arena.as_ref());
        let mut holes: Vec<Span> = pages::own_mappings().chain(arena).collect();
        holes.extend(allocator::slabs::own_spans());
        holes.extend(modules_with(&[Role::Shim, Role::Allocator]));
        holes.extend(loader::objects().flat_map(bytes_before_segments));
        holes.extend(heaps::usual(memory, owners));
        holes.extend(self.dead_stacks(stacks, known_threads.iter().copied()));
        for &pointer in &known_threads {
            // jemalloc caches addresses that it has rounded down to a gibibyte, where a block may start.
            holes.extend(allocator::tls().map(|tls| tls.in_thread(pointer)));
            holes.extend(stacks.integer_pairs(pointer));
        }
        let candidates = spans::subtract(candidates, holes);
        let all = self.written_outside_blocks(memory, blocks, candidates, stray_top);
        // After a fork, objects on the other threads' stacks may still be in use.
        if has_threaded_parent {
            return all;
        }
        let finished = stacks.other_threads(&all, &known_threads);
        spans::subtract(all, self.dead_stacks(stacks, finished))
    }

    fn dead_stacks(
        &mut self,
        stacks: &Stacks<'_>,
        threads: impl IntoIterator<Item = usize>,
    ) -> Vec<Span> {
        let parts: Vec<_> = threads
            .into_iter()
            .map(|pointer| stacks.dead_parts(pointer))
            .collect();
        if parts.iter().any(Result::is_err) && !self.doubts.contains(&UNKNOWN_STACK) {
            self.doubts.push(UNKNOWN_STACK);
        }
        parts.into_iter().flatten().flatten().collect()
    }

    /// The written pages of `candidates`, less the blocks there, live or freed, and their heaps.
    fn written_outside_blocks(
        &mut self,
        memory: &dyn Memory,
        blocks: &Blocks,
        candidates: Vec<Span>,
        stray_top: Option<Span>,
    ) -> Vec<Span> {
        let live: Vec<Block> = candidates
            .iter()
            .flat_map(|span| blocks.touching(span))
            .collect();
        let (strays, others): (Vec<_>, Vec<_>) = live
            .into_iter()
            .partition(|block| heaps::is_stray(memory, block));
        let freed = thread::all().flat_map(|thread| thread.quarantine.queued());
        let is_candidate = |block: &Span| spans::contain(&candidates, block.start);
        let holes = others
            .iter()
            .map(Block::span)
            .chain(freed.filter(is_candidate));
        let holes = holes.map(|block| heaps::extent(memory, block)).collect();
        let written = |spans: Vec<Span>| -> Vec<Span> {
            spans
                .into_iter()
                .flat_map(|span| memory.written_parts(span))
                .collect()
        };
        // All that is left in such a heap may be freed blocks.
        let mut earlier = thread::all().flat_map(|thread| thread.quarantine.remembered());
        let is_in_heap =
            |address| spans::contain(&candidates, address) && heaps::is_surely_in_heap(address);
        if stray_top.is_none() && strays.is_empty() && !earlier.any(is_in_heap) {
            return written(spans::subtract(candidates, holes));
        }
        let heaps = heaps::unusual(memory, &written(candidates.clone()), stray_top);
        if !strays
            .iter()
            .all(|block| spans::contain(&heaps, block.address))
        {
            self.doubts.push(UNKNOWN_HEAP);
        }
        let strays = strays.iter().map(Block::span).collect();
        written(spans::subtract(candidates, [holes, heaps, strays].concat()))
    }

    fn add_thread(&mut self, index: usize, stacks: &Stacks<'_>, blocks: &Blocks) {
        let thread = &stacks.threads[index];
        let mut registers = thread.registers.clone();
        if let Some(hook) = &thread.hook {
            let slots = hook.frames.clone().step_by(WORD);
            let saved = slots.filter_map(|slot| stacks.memory.word(slot));
            let starts_block = |word: &usize| {
                let found = blocks.find(*word);
                found.is_some_and(|found| found.block.address == *word)
            };
            registers.extend(
                saved
                    .chain(hook.registers.iter().copied())
                    .filter(starts_block),
            );
        }
        if let Some(pointer) = thread.pointer {
            registers.extend(
                stacks
                    .registry
                    .stacks
                    .get(&pointer)
                    .map(|stack| stack.argument),
            );
            let libc_tls = glibc::code::main_library().and_then(|libc| StaticTls::of(libc).ok()?);
            self.runtime.push(glibc::threads::tcb(pointer));
            self.runtime
                .extend(libc_tls.map(|tls| tls.in_thread(pointer)));
        }
        self.add(
            Source::Thread(index),
            Trust::NotChunks,
            registers,
            Vec::new(),
        );

        // A stack that is a heap block, or our own signal stack, is live from the stack pointer.
        let in_block = blocks
            .find(thread.live_from)
            .map(|found| found.block.span());
        let signal_stacks = thread::all().map(|state| state.signal_stack.clone());
        let mut other_stacks = in_block.into_iter().chain(signal_stacks);
        let stack = other_stacks.find(|stack| stack.contains(&thread.live_from));
        let mut spans = vec![thread.saved_vectors.clone()];
        spans.extend(stack.map(|stack| thread.live_from..stack.end));
        self.add(
            Source::Thread(index),
            Trust::All,
            thread.kept.0.to_vec(),
            spans,
        );
    }

    /// The driver may put pinned and managed memory in a mapping that is otherwise never read.
    fn add_resources(&mut self, inventory: &Inventory, memory: &dyn Memory, known: &[Span]) {
        let readable = inventory
            .items
            .iter()
            .filter(|item| !item.contents.is_empty());
        let parts = readable.flat_map(|item| memory.written_parts(item.contents.clone()));
        let parts = spans::subtract(spans::union(parts.collect()), known.to_vec());
        let saved = inventory
            .items
            .iter()
            .flat_map(Item::saved_pointers)
            .copied();
        self.add(
            Source::Resources,
            Trust::NotChunks,
            saved.collect(),
            Vec::new(),
        );
        self.add(Source::Resources, Trust::All, Vec::new(), parts);
    }
}

fn modules_with(roles: &[Role]) -> impl Iterator<Item = Span> {
    let modules =
        modules::all().filter(|module| module.is_loaded() && roles.contains(&module.role));
    modules.flat_map(Module::parts)
}

/// A segment's first page begins with whatever precedes it in the file. Before a module's data that
/// is its unwind tables, where a length and an offset side by side often look like an address.
fn bytes_before_segments(module: &Object) -> Vec<Span> {
    let segments: Vec<Span> = module.segments().collect();
    let from_page_start = |segment: &Span| pages::around(segment.clone()).start..segment.start;
    spans::subtract(segments.iter().map(from_page_start).collect(), segments)
}
