//! The layout of glibc's malloc. May run inside malloc and in a check.
//!
//! A block lies in a *chunk*, after two words: the size of the chunk before, and its own size with
//! three flags. The first of those words is lent to the block before while that is in use. Small
//! chunks lie end to end in the heaps of an *arena*, and a large one has a mapping to itself.
//!
//! The shim never writes or copies by this layout: it asks `malloc_usable_size`. The layout only
//! saves time and tells a check where freed memory is, and [`is_as_expected`] tests it first.

use super::loader;
use crate::sys::arch::page_size;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, kernel, pages, tls};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const ALIGNMENT: usize = 2 * WORD;
pub const HEADER: usize = 2 * WORD;
pub(super) const LEAST_CHUNK: usize = 4 * WORD;
pub(super) const PREVIOUS_IN_USE: usize = 1;
const IS_MAPPED: usize = 2;
const NOT_IN_MAIN_ARENA: usize = 4;
pub(super) const FLAGS: usize = 7;
/// The usual size and alignment of each heap of an arena other than the main one.
pub const HEAP_SIZE: usize = 64 << 20;

static FIRST_BREAK: AtomicUsize = AtomicUsize::new(0);
/// The address of `__malloc_hook`, or zero since glibc 2.34.
static HOOK: AtomicUsize = AtomicUsize::new(0);

pub(super) fn start() {
    FIRST_BREAK.store(kernel::program_break(), Relaxed);
    let hook = loader::variable(c"__malloc_hook");
    HOOK.store(hook.map_or(0, |hook| hook.address()), Relaxed);
}

/// Before glibc 2.34, `mcheck` and the like can put their own header before each block, which
/// `malloc_usable_size` then misreads. glibc's own first hook removes itself at the first call.
#[inline]
pub fn is_hooked() -> bool {
    let hook = HOOK.load(Relaxed) as *const usize;
    // SAFETY: the word is null or the address of a variable that lasts.
    !hook.is_null() && unsafe { hook.read_volatile() } != 0
}

/// Runs a call to the allocator. If that has a hook, the hook calls malloc or free in its turn, and
/// [`is_in_hook`] then tells those calls from the program's.
#[inline(always)]
pub fn call_allocator<T>(call: impl FnOnce() -> T) -> T {
    if !is_hooked() {
        return call();
    }
    tls::IN_MALLOC_HOOK.set(tls::IN_MALLOC_HOOK.get() + 1);
    let result = call();
    tls::IN_MALLOC_HOOK.set(tls::IN_MALLOC_HOOK.get() - 1);
    result
}

/// A hook is switched off while it runs, so what it allocates or frees must be passed straight on.
#[inline(always)]
pub fn is_in_hook() -> bool {
    tls::IN_MALLOC_HOOK.get() != 0
}

/// The usable size of the smallest chunk that holds `size` bytes. Its last word is also the first
/// of the next chunk.
#[inline(always)]
pub fn least_usable_size(size: usize) -> usize {
    (((size + WORD + ALIGNMENT - 1) & !(ALIGNMENT - 1)) - WORD).max(LEAST_CHUNK - WORD)
}

/// Whether a new block of `size` bytes is as this module expects. `usable` is its usable size, and
/// `header` the word before it.
pub fn is_as_expected(address: usize, size: usize, usable: usize, header: usize) -> bool {
    address.is_multiple_of(ALIGNMENT)
        && usable >= least_usable_size(size)
        && match header & IS_MAPPED {
            0 => header & !FLAGS == usable + WORD,
            _ => own_mapping(address, header).is_some(),
        }
}

/// The word before a block.
///
/// # Safety
/// `block` must be a live block of glibc's.
#[inline(always)]
pub unsafe fn header(block: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *((block - WORD) as *const usize) }
}

/// The usable size, from the word before a block. For a mapped chunk it may be a word short.
pub fn usable_size(header: usize) -> usize {
    let overhead = if header & IS_MAPPED == 0 {
        WORD
    } else {
        HEADER
    };
    (header & !FLAGS).saturating_sub(overhead)
}

/// The mapping that holds the block at `address` alone, if it has one. The chunk reaches to the end
/// of the mapping, or since glibc 2.43 to two words before it.
#[inline]
pub fn own_mapping(address: usize, header: usize) -> Option<Span> {
    let start = address - HEADER;
    let chunk = start..start.checked_add(header & !FLAGS)?;
    let fills_its_pages = chunk.end.wrapping_neg() % page_size() <= HEADER && chunk.end > address;
    (header & IS_MAPPED != 0 && fills_its_pages).then(|| pages::around(chunk))
}

/// A number that is the same for all the blocks of one heap.
pub fn heap_number(address: usize, header: usize) -> usize {
    match header & NOT_IN_MAIN_ARENA {
        0 => 0,
        _ => address / HEAP_SIZE,
    }
}

/// The main arena's heap: the part of the break segment that has been added since start-up.
pub fn break_segment() -> Span {
    FIRST_BREAK.load(Relaxed)..kernel::program_break().next_multiple_of(page_size())
}

/// The heap of an arena other than the main one, if it starts at `start`. Such heaps are aligned to
/// their full size, `alignment`, and an arena's own record lies just inside its first.
pub fn heap_at(memory: &dyn Memory, start: usize, alignment: usize) -> Option<Span> {
    let [arena, previous, size, accessible] = memory.words(start)?;
    let is_header = (4 * WORD..=16 * WORD).contains(&(arena % alignment))
        && arena > alignment
        && previous.is_multiple_of(alignment)
        && (1..=accessible).contains(&size)
        && accessible <= alignment
        && accessible.is_multiple_of(page_size());
    is_header.then(|| start..start + accessible)
}

/// Where `brk` fails, the main arena maps segments, which have no header. One starts at the page
/// `start` if a chain of chunks does, and ends with a page.
pub fn segment_at(memory: &dyn Memory, start: usize) -> Option<Span> {
    /// The default of `M_TOP_PAD`, which is added to every request.
    const LEAST_SEGMENT: usize = 128 << 10;
    let [previous, first] = memory.words(start)?;
    (previous == 0 && first & FLAGS == PREVIOUS_IN_USE).then_some(())?;
    let next = |&chunk: &usize| {
        let [_, header] = memory.words(chunk)?;
        let size = header & !PREVIOUS_IN_USE;
        (size != 0 && size.is_multiple_of(ALIGNMENT) && size < 1 << 40).then_some(chunk + size)
    };
    let ends = std::iter::successors(Some(start), next).enumerate().skip(2);
    let (_, end) = ends
        .filter(|(_, end)| end.is_multiple_of(page_size()))
        .last()?;
    (end - start >= LEAST_SEGMENT).then_some(start..end)
}

/// The main arena's pointers to chunks, among libc's `data`: its top chunk, its last remainder and
/// both ends of 127 bins. The last remainder outlives its chunk, and may point anywhere inside a
/// block. The arena has no symbol, but its last bin is never used, and an empty bin points to itself.
pub fn main_arena_pointers(memory: &dyn Memory, data: Span) -> Option<Span> {
    const COUNT: usize = 2 + 2 * 127;
    let is_empty_bin = |&bin: &usize| memory.words(bin) == Some([bin - HEADER; 2]);
    let end = data.step_by(WORD).rev().find(is_empty_bin)? + 2 * WORD;
    Some(end - COUNT * WORD..end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::with_each_page_size;
    use crate::sys::testing::Array;

    const START: usize = 0x7f00_0000_0000;

    #[test]
    fn a_mapped_chunk_is_known_in_the_forms_before_and_since_glibc_2_43() {
        with_each_page_size(|| {
            let (block, mapping) = (START + HEADER, START..START + 4 * page_size());
            for size in [4 * page_size(), 4 * page_size() - HEADER] {
                assert_eq!(own_mapping(block, size | IS_MAPPED), Some(mapping.clone()));
                assert_eq!(own_mapping(block, size | PREVIOUS_IN_USE), None);
            }
            assert_eq!(own_mapping(block, (4 * page_size() - 64) | IS_MAPPED), None);
        });
    }

    #[test]
    fn a_segment_without_a_header_is_a_chain_of_chunks_that_ends_with_a_page() {
        with_each_page_size(|| {
            let mut memory = Array::zeroed(START, 64 * page_size());
            memory.set(START + WORD, 48 | PREVIOUS_IN_USE);
            memory.set(START + 48 + WORD, 40 * page_size() - 64);
            assert_eq!(segment_at(&memory, START), None);
            memory.set(START + 48 + WORD, 40 * page_size() - 48);
            assert_eq!(
                segment_at(&memory, START),
                Some(START..START + 40 * page_size())
            );
        });
    }
}
