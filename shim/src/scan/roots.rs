//! The memory and registers from which the program can reach blocks. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Blocks;
use super::memory::Memory;
use super::sites::FIRST_OWN_STACK;
use super::stop::ThreadState;
use super::{runtime, spans};
use crate::sys::arch::{PAGE, SELF_POINTER_OFFSETS};
use crate::sys::loader::{self, Placement};
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, elf, pages};
use crate::track::allocator::{self, glibc};
use crate::track::mappings::Owner;
use crate::track::thread;
use crate::track::thread_stacks::{Origin, Registry, Stack};
use crate::unwind::modules::{self, Role};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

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
}

pub fn find(
    memory: &Memory<'_>,
    blocks: &Blocks,
    threads: &[ThreadState],
    registry: &Registry,
    owners: &[(Span, Owner)],
) -> Roots {
    let candidates = memory
        .mappings
        .iter()
        .filter(|mapping| may_hold_pointers(mapping));
    let candidates = candidates.map(|mapping| mapping.span.clone()).collect();
    let mut holes: Vec<Span> = pages::own_mappings().collect();
    holes.extend(modules_with(&[Role::Shim, Role::Allocator]));
    holes.extend(loader::placements().flat_map(|module| bytes_before_segments(&module)));
    holes.extend(allocator_memory(memory, owners));
    holes.extend(allocator_locals(memory, threads, registry));
    holes.extend(main_arena_pointers(memory));
    holes.extend(dead_stack_parts(memory, threads, registry));
    let candidates = spans::subtract(candidates, holes);
    let inside = candidates.iter().flat_map(|span| blocks.touching(span));
    let live = inside.map(|block| own_mapping(memory, block.address).unwrap_or(block.span()));
    let freed = thread::all().flat_map(|thread| thread.quarantine.queued());
    let holes = live
        .chain(freed.filter_map(|block| own_mapping(memory, block)))
        .collect();
    let all = spans::subtract(candidates, holes).into_iter();
    let all: Vec<Span> = all.flat_map(|span| memory.written_parts(span)).collect();

    let within = |module: Span| {
        all.iter()
            .map(move |span| spans::overlap(span, &module))
            .filter(|span| !span.is_empty())
    };
    let mut roots = Roots {
        libc_data: within(runtime::libc_span()).collect(),
        runtime: modules_with(&[Role::Runtime, Role::Loader])
            .flat_map(within)
            .collect(),
        ..Roots::default()
    };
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
            self.runtime.extend([
                runtime::control_block(pointer),
                runtime::libc_locals(pointer),
            ]);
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
fn bytes_before_segments(module: &Placement) -> Vec<Span> {
    let segments: Vec<Span> = elf::segments(module.headers(), module.object().bias).collect();
    let from_page_start = |segment: &Span| pages::around(segment.clone()).start..segment.start;
    spans::subtract(segments.iter().map(from_page_start).collect(), segments)
}

/// Freed blocks lie here with their old content.
fn allocator_memory(memory: &Memory<'_>, owners: &[(Span, Owner)]) -> Vec<Span> {
    let owned_by = |wanted| {
        owners
            .iter()
            .filter(move |(_, owner)| *owner == wanted)
            .map(|(span, _)| span.clone())
    };
    let mut found = spans::subtract(
        vec![runtime::break_segment()],
        owned_by(Owner::Program).collect(),
    );
    found.extend(owned_by(Owner::Allocator));
    let anonymous = memory
        .mappings
        .iter()
        .filter(|mapping| mapping.writable && !mapping.is_file());
    for Mapping { span, .. } in anonymous.filter(|mapping| may_hold_pointers(mapping)) {
        for start in
            (span.start.next_multiple_of(glibc::HEAP_SIZE)..span.end).step_by(glibc::HEAP_SIZE)
        {
            let header = memory
                .words(start)
                .filter(|&header| glibc::is_heap_header(header));
            found.extend(header.map(|[.., accessible]| start..start + accessible));
        }
    }
    found
}

/// jemalloc caches addresses here that it has rounded down to a gibibyte, where a block may start.
fn allocator_locals(
    memory: &Memory<'_>,
    threads: &[ThreadState],
    registry: &Registry,
) -> Vec<Span> {
    let Some(locals) = allocator::locals() else {
        return Vec::new();
    };
    let stopped = threads.iter().filter_map(|thread| thread.pointer);
    let pointers = stopped.chain(registry.stacks.keys().copied());
    pointers
        .filter(|&pointer| is_control_block(memory, pointer))
        .map(|pointer| locals.in_thread(pointer))
        .collect()
}

/// A finished thread's stack may have been unmapped, and its place given to something else.
fn is_control_block(memory: &Memory<'_>, pointer: usize) -> bool {
    SELF_POINTER_OFFSETS
        .iter()
        .all(|offset| memory.words(pointer + offset) == Some([pointer]))
}

/// The main arena's `last_remainder` outlives its chunk, and may point anywhere inside a block.
/// The arena has no symbol, but its last bin is never used, and an empty bin points to itself.
fn main_arena_pointers(memory: &Memory<'_>) -> Option<Span> {
    let libc = runtime::libc_span();
    let is_libc_data = |mapping: &&Mapping| mapping.writable && libc.contains(&mapping.span.start);
    let data = memory.mappings.iter().find(is_libc_data)?.span.clone();
    let is_empty_bin = |&bin: &usize| memory.words(bin) == Some([bin - glibc::HEADER; 2]);
    let last_bin = data.step_by(WORD).rev().find(is_empty_bin)?;
    let end = last_bin + 2 * WORD;
    Some(end - glibc::CHUNK_POINTERS * WORD..end)
}

/// The mapping that glibc made for the block at `address` alone, if it did.
fn own_mapping(memory: &Memory<'_>, address: usize) -> Option<Span> {
    let [header] = memory
        .words(address - WORD)
        .filter(|_| allocator::is_glibc())?;
    let chunk = address - glibc::HEADER..address.saturating_add(glibc::usable_size(header));
    (header & glibc::IS_MAPPED != 0 && chunk.end.is_multiple_of(PAGE)).then(|| pages::around(chunk))
}

/// The part of each thread's stack below its stack pointer, and all of a finished thread's.
fn dead_stack_parts(
    memory: &Memory<'_>,
    threads: &[ThreadState],
    registry: &Registry,
) -> Vec<Span> {
    // C11 threads, and those that libc starts for itself, do not come through `pthread_create`.
    let mut unannounced: BTreeSet<_> = threads.iter().filter_map(|thread| thread.pointer).collect();
    // A fork moves the other threads' stacks there too, with objects that may still be in use.
    if FIRST_OWN_STACK.load(Relaxed) == 0 {
        unannounced.extend(runtime::threads_with_cached_stacks(memory));
    }
    let unannounced = unannounced
        .into_iter()
        .filter(|pointer| !registry.stacks.contains_key(pointer))
        .map(|pointer| {
            let stack = Stack {
                origin: Origin::Guarded,
                span: pointer..pointer,
                argument: 0,
                nested: 0..0,
                is_nvidias: false,
            };
            (pointer, stack)
        });
    let announced = registry
        .stacks
        .iter()
        .map(|(&pointer, stack)| (pointer, stack.clone()));
    let dead_part = |(pointer, stack): (usize, Stack)| {
        let is_intact = is_control_block(memory, pointer);
        let whole = stack_start(memory, &stack).filter(|_| is_intact)?..stack.span.end;
        let is_user = |thread: &&ThreadState| {
            thread.pointer == Some(pointer) || whole.contains(&thread.stack_live_from)
        };
        let mut users = threads
            .iter()
            .filter(is_user)
            .map(|thread| thread.stack_live_from);
        let end = match (users.next(), users.next()) {
            (Some(live), None) if whole.contains(&live) && !stack.nested.contains(&live) => live,
            // The thread is on another stack, or has not said where it is.
            (Some(_), _) => return None,
            (None, _) if threads.iter().any(ThreadState::is_unplaced) => return None,
            (None, _) => match stack.origin {
                Origin::Provided => return None,
                // The control block holds the thread's result until that is fetched.
                _ if stack.origin == Origin::Main || registry.joinable.contains(&pointer) => {
                    whole.end
                }
                _ => runtime::control_block(pointer).end,
            },
        };
        Some(whole.start..end)
    };
    announced.chain(unannounced).filter_map(dead_part).collect()
}

fn stack_start(memory: &Memory<'_>, stack: &Stack) -> Option<usize> {
    let mapping = memory.mapping_at(stack.span.end)?.span.start;
    let is_guarded = memory
        .mapping_at(mapping - 1)
        .is_some_and(|below| !below.readable);
    match stack.origin {
        Origin::Main => Some(mapping),
        // A guard that is not a mapping of its own lets neighbouring stacks merge into one.
        Origin::Guarded if is_guarded && stack.span.end - mapping <= 4 * stack.span.len() => {
            Some(mapping)
        }
        Origin::Guarded
            if is_guarded && stack.span.is_empty() && stack.span.end - mapping <= 8 << 20 =>
        {
            Some(mapping)
        }
        _ => Some(stack.span.start),
    }
}
