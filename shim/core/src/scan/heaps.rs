//! The allocator's own memory, where freed blocks lie with their old content. None of it is a root.
//! Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::allocator;
use crate::glibc::{self, free_chunks, malloc};
use crate::heap::Block;
use crate::mappings::Owner;
use crate::sys::arch::page_size;
use crate::sys::memory::Memory;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, spans};

fn is_anonymous(mapping: &&Mapping) -> bool {
    let is_kernels = mapping.name.starts_with(b"[v");
    mapping.readable && mapping.writable && !mapping.is_file() && !is_kernels
}

fn is_break(mapping: &Mapping) -> bool {
    mapping.name == b"[heap]"
}

/// The heaps that glibc has by default, and the mappings of a replacement allocator.
pub fn usual(memory: &dyn Memory, owners: &[(Span, Owner)]) -> Vec<Span> {
    let owned_by = |wanted| {
        let owned = owners.iter().filter(move |(_, owner)| *owner == wanted);
        owned.map(|(span, _)| span.clone())
    };
    let programs = owned_by(Owner::Program).collect();
    let mut found = spans::subtract(vec![malloc::break_segment()], programs);
    found.extend(owned_by(Owner::Allocator));
    for Mapping { span, .. } in memory.mappings().iter().filter(is_anonymous) {
        let first = span.start.next_multiple_of(malloc::HEAP_SIZE);
        let starts = (first..span.end).step_by(malloc::HEAP_SIZE);
        found.extend(starts.filter_map(|start| malloc::heap_at(memory, start, malloc::HEAP_SIZE)));
    }
    found
}

/// The memory of a block that lies outside those heaps: its own mapping, if it has one.
pub fn extent(memory: &dyn Memory, block: Span) -> Span {
    own_mapping(memory, block.start).unwrap_or(block)
}

fn header(memory: &dyn Memory, address: usize) -> Option<usize> {
    let [header] = memory.words(address - WORD)?;
    allocator::has_known_chunks().then_some(header)
}

fn own_mapping(memory: &dyn Memory, address: usize) -> Option<Span> {
    malloc::own_mapping(address, header(memory, address)?)
}

/// Whether a block outside the [`usual`] heaps shows that glibc has another.
pub fn is_stray(memory: &dyn Memory, block: &Block) -> bool {
    let is_chunk = |header| malloc::usable_size(header).wrapping_sub(block.size) < 8 * WORD;
    allocator::is_glibc()
        && !memory.mapping_at(block.address).is_some_and(is_break)
        && match header(memory, block.address) {
            Some(header) => is_chunk(header) && own_mapping(memory, block.address).is_none(),
            None => is_surely_in_heap(block.address),
        }
}

/// The main arena's top chunk, if the arena has gone on outside the break segment, where no live
/// block need lie. `arena` is from [`main_arena`].
pub fn stray_top(memory: &dyn Memory, arena: Option<&Span>) -> Option<Span> {
    let top = memory.word(arena.filter(|_| allocator::is_glibc())?.start)?;
    // Until its first allocation, the arena's top points into the arena's own record.
    let is_elsewhere = !glibc::code::main_library_span().contains(&top)
        && !malloc::break_segment().contains(&top)
        && !is_break(memory.mapping_at(top)?);
    is_elsewhere.then(|| free_chunks::chunk_at(memory, top))?
}

/// By a block's address alone. One with a mapping of its own starts near the start of a page.
pub fn is_surely_in_heap(address: usize) -> bool {
    allocator::is_glibc() && address % page_size() > 16 * WORD
}

/// Searches `written` for the heaps that glibc makes where `brk` fails, or of huge pages. `top`
/// is from [`stray_top`]. They are in order.
pub fn unusual(memory: &dyn Memory, written: &[Span], top: Option<Span>) -> Vec<Span> {
    /// Four of the smallest huge pages.
    const SMALLEST_HEAP: usize = 8 << 20;
    // A thread may have been stopped before it wrote the top's size.
    let top = top.filter(|top| {
        let mapping = memory.mapping_at(top.start);
        top.end.is_multiple_of(page_size()) && mapping.is_some_and(|it| top.end <= it.span.end)
    });
    let mut found: Vec<Span> = Vec::new();
    for part in written {
        for page in (part.start.next_multiple_of(page_size())..part.end).step_by(page_size()) {
            if found.last().is_none_or(|heap| heap.end <= page) {
                let is_aligned = page.is_multiple_of(SMALLEST_HEAP);
                let heap = is_aligned.then(|| malloc::heap_at(memory, page, SMALLEST_HEAP));
                let heap = heap.flatten().or_else(|| malloc::segment_at(memory, page));
                // A segment that is all free is one chunk, which is too few to know it by.
                found.extend(heap.or_else(|| top.clone().filter(|top| top.start == page)));
            }
        }
    }
    found
}

/// The main arena's pointers, in libc's data.
pub fn main_arena(memory: &dyn Memory) -> Option<Span> {
    let libc = glibc::code::main_library_span();
    let is_libc_data = |mapping: &&Mapping| mapping.writable && libc.contains(&mapping.span.start);
    let data = memory.mappings().iter().find(is_libc_data)?;
    malloc::main_arena_pointers(memory, data.span.clone())
}
