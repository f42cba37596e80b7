//! The memory and registers from which the program can reach blocks. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Blocks;
use super::memory::Memory;
use super::sites::FIRST_OWN_STACK;
use super::stacks::Stacks;
use super::stop::ThreadState;
use super::{heaps, spans};
use crate::glibc::{self, tls::StaticTls};
use crate::sys::elf::Object;
use crate::sys::memory::ReadWords;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, loader, pages};
use crate::track::mappings::Owner;
use crate::track::table::Block;
use crate::track::thread_stacks::Registry;
use crate::track::{allocator, thread};
use crate::unwind::modules::{self, Role};
use std::sync::atomic::Ordering::Relaxed;

const UNKNOWN_HEAP: &str = "glibc's malloc has a heap of a form that leakshim does not know, so \
                            freed memory may hide leaks";
const UNKNOWN_STACK: &str = "glibc describes a thread's stack in a form that leakshim does not \
                             know, so old pointers there may hide leaks";

#[derive(Default)]
pub struct Roots {
    /// Registers, and other values that are not in the program's memory.
    pub words: Vec<usize>,
    /// Those of them that cannot be the allocator's.
    pub programs_words: Vec<usize>,
    pub spans: Vec<Span>,
    /// libc's data and its frames on the stacks, kept apart since the allocator's own pointers are
    /// among them, as they are among the registers.
    pub libc_data: Vec<Span>,
    /// Frames that hold only blocks which the runtimes allocated.
    pub idle_frames: Vec<Span>,
    /// The roots from which the runtimes reach their own blocks.
    pub runtime: Vec<Span>,
    /// The main arena's pointers were found, and are not among `libc_data`.
    pub excludes_arena: bool,
    /// Why these roots may include memory that is dead.
    pub doubts: Vec<&'static str>,
}

pub fn find(
    memory: &Memory<'_>,
    blocks: &Blocks,
    threads: &[ThreadState],
    registry: &Registry,
    owners: &[(Span, Owner)],
) -> Roots {
    let arena = heaps::main_arena(memory);
    let mut roots = Roots {
        excludes_arena: arena.is_some() || !allocator::is_glibc(),
        ..Roots::default()
    };
    let mappings = memory
        .mappings
        .iter()
        .filter(|mapping| may_hold_pointers(mapping));
    let candidates = mappings.map(|mapping| mapping.span.clone()).collect();
    let stacks = Stacks {
        memory,
        threads,
        registry,
    };
    let known_threads = stacks.known_threads();
    let mut holes: Vec<Span> = pages::own_mappings().chain(arena).collect();
    holes.extend(modules_with(&[Role::Shim, Role::Allocator]));
    holes.extend(loader::objects().flat_map(bytes_before_segments));
    holes.extend(heaps::usual(memory, owners));
    holes.extend(roots.dead_stacks(&stacks, known_threads.iter().copied()));
    for &pointer in &known_threads {
        // jemalloc caches addresses that it has rounded down to a gibibyte, where a block may start.
        holes.extend(allocator::tls().map(|tls| tls.in_thread(pointer)));
        holes.extend(stacks.integer_pairs(pointer));
    }
    let mut all = roots.written_outside_blocks(memory, blocks, spans::subtract(candidates, holes));
    // After a fork, objects on the other threads' stacks may still be in use.
    if FIRST_OWN_STACK.load(Relaxed) == 0 {
        let finished = stacks.other_threads(&all, &known_threads);
        all = spans::subtract(all, roots.dead_stacks(&stacks, finished));
    }

    let within = |module: Span| {
        all.iter()
            .map(move |span| spans::overlap(span, &module))
            .filter(|span| !span.is_empty())
    };
    roots.libc_data = within(glibc::code::main_library_span()).collect();
    roots.runtime = modules_with(&[Role::Runtime, Role::Loader])
        .flat_map(within)
        .collect();
    for thread in threads {
        let start = thread.live_from.max(thread.idle_frames.end);
        roots.libc_data.push(start..thread.allocator_frames_end);
        roots.idle_frames.push(thread.idle_frames.clone());
        roots
            .idle_frames
            .extend_from_slice(&thread.interrupted_frames);
    }
    roots.spans = spans::subtract(all, [&*roots.libc_data, &roots.idle_frames].concat());
    for thread in threads {
        roots.add_thread(thread, blocks, registry);
        if let Some(hook) = &thread.hook {
            let slots = hook.frames.clone().step_by(WORD);
            let saved = slots.filter_map(|slot| memory.words::<1>(slot)).flatten();
            let starts_block = |word: &usize| {
                let found = blocks.find(*word);
                found.is_some_and(|found| found.block.address == *word)
            };
            let words = saved.chain(hook.registers.iter().copied());
            roots.words.extend(words.filter(starts_block));
        }
    }
    roots
        .words
        .extend(registry.launches.values().map(|launch| launch.argument));
    roots.words.extend(crate::track::callbacks::data());
    for thread in thread::all() {
        let [address, size] = thread.resizing.each_ref().map(|gauge| gauge.get());
        roots
            .spans
            .extend((address != 0).then(|| address..address + size));
    }
    roots
}

impl Roots {
    fn dead_stacks(
        &mut self,
        stacks: &Stacks<'_>,
        threads: impl IntoIterator<Item = usize>,
    ) -> Vec<Span> {
        let parts: Vec<_> = threads
            .into_iter()
            .map(|pointer| stacks.dead_part(pointer))
            .collect();
        if parts.iter().any(Result::is_err) && !self.doubts.contains(&UNKNOWN_STACK) {
            self.doubts.push(UNKNOWN_STACK);
        }
        parts.into_iter().flatten().flatten().collect()
    }

    /// The written pages of `candidates`, less the blocks there, live or freed, and their heaps.
    fn written_outside_blocks(
        &mut self,
        memory: &Memory<'_>,
        blocks: &Blocks,
        candidates: Vec<Span>,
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
        if strays.is_empty() {
            return written(spans::subtract(candidates, holes));
        }
        let heaps = heaps::unusual(memory, &written(candidates.clone()));
        if !strays
            .iter()
            .all(|block| spans::contain(&heaps, block.address))
        {
            self.doubts.push(UNKNOWN_HEAP);
        }
        let strays = strays.iter().map(Block::span).collect();
        written(spans::subtract(candidates, [holes, heaps, strays].concat()))
    }

    fn add_thread(&mut self, thread: &ThreadState, blocks: &Blocks, registry: &Registry) {
        self.words.extend(&thread.registers);
        self.programs_words.extend(thread.kept.0);
        self.spans.push(thread.saved_vectors.clone());
        // A stack that is a heap block, or our own signal stack, is live from the stack pointer.
        let in_block = blocks
            .find(thread.live_from)
            .map(|found| found.block.span());
        let signal_stacks = thread::all().map(|state| state.signal_stack.clone());
        let stack = in_block
            .into_iter()
            .chain(signal_stacks)
            .find(|stack| stack.contains(&thread.live_from));
        self.spans
            .extend(stack.map(|stack| thread.live_from..stack.end));
        if let Some(pointer) = thread.pointer {
            self.words
                .extend(registry.stacks.get(&pointer).map(|stack| stack.argument));
            let libc_tls = glibc::code::main_library().and_then(|libc| StaticTls::of(libc).ok()?);
            self.runtime.push(glibc::threads::control_block(pointer));
            self.runtime
                .extend(libc_tls.map(|tls| tls.in_thread(pointer)));
        }
    }
}

pub fn may_hold_pointers(mapping: &Mapping) -> bool {
    let starts = |prefix: &str| mapping.name.starts_with(prefix.as_bytes());
    // Reading a device's memory can be slow, or have effects.
    let is_device = starts("/dev/")
        && !starts("/dev/zero")
        && !starts("/dev/shm/")
        && !starts("/dev/hugepages/");
    let is_special = ["[v", "anon_inode:", "socket:", "/dmabuf", "/sys/", "/proc/"]
        .into_iter()
        .any(starts);
    let is_constant =
        !mapping.writable && (mapping.shared || mapping.executable && mapping.is_file());
    mapping.readable && !is_device && !is_special && !is_constant
}

fn modules_with(roles: &[Role]) -> impl Iterator<Item = Span> {
    let modules =
        modules::all().filter(|module| module.is_loaded() && roles.contains(&module.role));
    modules.map(|module| module.span.clone())
}

/// A segment's first page begins with whatever precedes it in the file. Before a module's data that
/// is its unwind tables, where a length and an offset side by side often look like an address.
fn bytes_before_segments(module: &Object) -> Vec<Span> {
    let segments: Vec<Span> = module.segments().collect();
    let from_page_start = |segment: &Span| pages::around(segment.clone()).start..segment.start;
    spans::subtract(segments.iter().map(from_page_start).collect(), segments)
}
