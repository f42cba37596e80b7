//! glibc's free chunks, and what `malloc_trim` would do with them. Safe code; runs in a check.
//!
//! A chunk is free if the next one says so. One in a *fast bin* still looks used, until
//! `malloc_trim` joins it to its neighbours. One in a thread's cache looks used too, and stays so.
//! A thread may have been stopped while it changed a header, so a walk may end early.
#![forbid(unsafe_code)]

use super::malloc::{self, ALIGNMENT, FLAGS, HEADER, HEAP_SIZE, LEAST_CHUNK, PREVIOUS_IN_USE};
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, pages};

/// A free chunk's header and its four links, which `malloc_trim` keeps.
const LINKED_HEADER: usize = HEADER + 4 * WORD;
const FAST_BINS: usize = 10;
/// More than the records that lie before a heap's first chunk.
const LONGEST_PREAMBLE: usize = 4096;

/// Chunks that lie end to end.
pub struct Heap {
    pub span: Span,
    /// Where the last chunk ends. Pages after it may be left from a time when the heap was larger.
    end: usize,
    /// Only the break segment's last chunk, the *top*, is cut back by `malloc_trim`.
    is_break: bool,
    /// The heads of the fast bins, if the heap has its arena's record.
    fast_bins: Option<usize>,
}

impl Heap {
    pub fn new(memory: &dyn Memory, span: Span) -> Self {
        let header = malloc::heap_at(memory, span.start, HEAP_SIZE);
        let header = header.and_then(|_| memory.words(span.start));
        let is_first = |&arena: &usize| span.contains(&arena);
        let arena = header.map(|[arena, _, _]| arena).filter(is_first);
        Self {
            end: header.map_or(span.end, |[_, _, size]| span.start + size),
            is_break: span.end == malloc::break_segment().end,
            // They follow the arena's lock and three flags.
            fast_bins: arena.map(|arena| arena + 2 * WORD),
            span,
        }
    }
}

/// The chunk of the live block at `address`.
pub fn chunk_of(memory: &dyn Memory, address: usize) -> Option<Span> {
    chunk_at(memory, address - HEADER)
}

pub fn chunk_at(memory: &dyn Memory, start: usize) -> Option<Span> {
    let size = memory.word(start + WORD)? & !FLAGS;
    let is_plausible = size != 0 && size.is_multiple_of(ALIGNMENT);
    Some(start..start.checked_add(size)?).filter(|_| is_plausible)
}

pub struct FreeChunks<'a> {
    memory: &'a dyn Memory,
    /// The chunks in every arena's fast bins, in order of address.
    fast: Vec<usize>,
}

impl<'a> FreeChunks<'a> {
    /// `main_arena` is from [`malloc::main_arena_pointers`].
    pub fn new(memory: &'a dyn Memory, heaps: &[Heap], main_arena: Option<Span>) -> Self {
        let main = main_arena.map(|pointers| pointers.start - FAST_BINS * WORD);
        let mut fast = Vec::new();
        for bins in heaps.iter().filter_map(|heap| heap.fast_bins).chain(main) {
            for bin in 0..FAST_BINS {
                let size = LEAST_CHUNK + bin * ALIGNMENT;
                follow(memory, bins + bin * WORD, size, &mut fast);
            }
        }
        fast.sort_unstable();
        Self { memory, fast }
    }

    /// Shows `visit` the pages that `malloc_trim(0)` would give back in `gap`, which reaches from
    /// a live chunk or the start of `heap` to a live chunk or its end.
    pub fn trimmable(&self, heap: &Heap, gap: Span, mut visit: impl FnMut(Span)) {
        let gap = gap.start..gap.end.min(heap.end);
        if pages::inside(gap.clone()).is_empty() {
            return;
        }
        let first = match gap.start == heap.span.start {
            true => self.first_chunk(&gap),
            false => Some(gap.start),
        };
        let Some(mut run) = first.map(|first| first..first) else {
            return;
        };
        for chunk in self.chunks(run.start..gap.end) {
            // A heap that is full ends with a header of no size instead.
            let is_top = pages::around(chunk.clone()).end >= heap.end
                && self.header_after(&chunk, heap).is_none();
            if is_top {
                let kept = run.start + LEAST_CHUNK + 1;
                return visit(pages::inside(
                    kept..if heap.is_break { heap.end } else { 0 },
                ));
            }
            let next = self.header_after(&chunk, heap);
            if next.is_some_and(|next| next & PREVIOUS_IN_USE == 0)
                || self.fast.binary_search(&chunk.start).is_ok()
            {
                run.end = chunk.end;
            } else {
                visit(pages::inside(run.start + LINKED_HEADER..run.end));
                run = chunk.end..chunk.end;
            }
        }
        visit(pages::inside(run.start + LINKED_HEADER..run.end));
    }

    /// `None` after the top, which may end short of the break segment's last page.
    fn header_after(&self, chunk: &Span, heap: &Heap) -> Option<usize> {
        let header = (chunk.end < heap.end).then(|| self.memory.word(chunk.end + WORD))??;
        (header != 0).then_some(header)
    }

    fn chunks(&self, within: Span) -> impl Iterator<Item = Span> {
        let at = move |start| {
            let chunk = (start < within.end).then(|| chunk_at(self.memory, start))??;
            (chunk.end <= within.end).then_some(chunk)
        };
        std::iter::successors(at(within.start), move |chunk| at(chunk.end))
    }

    /// The records before it differ between releases, so it is known by where its chain ends.
    fn first_chunk(&self, gap: &Span) -> Option<usize> {
        let last = gap.end.min(gap.start + LONGEST_PREAMBLE);
        let mut starts = (gap.start.next_multiple_of(ALIGNMENT)..last).step_by(ALIGNMENT);
        starts.find(|&start| {
            let header = self.memory.word(start + WORD).unwrap_or(0);
            let end = || self.chunks(start..gap.end).last().map(|chunk| chunk.end);
            header & PREVIOUS_IN_USE != 0
                && end().is_some_and(|end| pages::around(end..end).end >= gap.end)
        })
    }
}

/// Adds the chunks of the fast bin whose head is at `head`. glibc 2.43 has no such bins, and what
/// lies in their place leads to no chunk of the bin's size.
fn follow(memory: &dyn Memory, head: usize, size: usize, found: &mut Vec<usize>) {
    let is_member = |&chunk: &usize| {
        chunk != 0
            && chunk.is_multiple_of(ALIGNMENT)
            && chunk_at(memory, chunk).is_some_and(|chunk| chunk.len() == size)
    };
    let (first, mut next) = (found.len(), memory.word(head).filter(is_member));
    while let Some(chunk) = next {
        // A double free makes a loop, which brings the list back to its own middle.
        if found.len() > first && found[first.midpoint(found.len() - 1)] == chunk {
            return;
        }
        found.push(chunk);
        // Since glibc 2.32 a link is mixed with its own address, by this shift for any page size.
        let (place, link) = (chunk + HEADER, memory.word(chunk + HEADER).unwrap_or(0));
        next = [link ^ place >> 12, link].into_iter().find(is_member);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::{page_size, with_each_page_size};
    use crate::sys::testing::Array;

    const START: usize = 0x7f00_0000_0000;
    const BINS: usize = START + 2 * WORD;

    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Free,
        Fast,
        Cached,
    }

    /// A heap of 16 pages, with these chunks from its second page on, and then the top.
    fn trimmed_pages(chunks: &[(usize, State)], is_break: bool) -> Vec<Span> {
        let end = START + 16 * page_size();
        let mut memory = Array::zeroed(START, 16 * page_size());
        let (mut start, mut flag, mut head) = (START + page_size(), PREVIOUS_IN_USE, 0);
        for &(size, state) in chunks {
            memory.set(start + WORD, size | flag);
            if state == State::Fast {
                memory.set(start + HEADER, head ^ (start + HEADER) >> 12);
                head = start;
            }
            (start, flag) = (start + size, usize::from(state != State::Free));
        }
        memory.set(start + WORD, (end - start) | flag);
        memory.set(BINS, head);
        let heaps = [Heap {
            span: START..end,
            end,
            is_break,
            fast_bins: Some(BINS),
        }];
        let mut found = Vec::new();
        FreeChunks::new(&memory, &heaps, None).trimmable(
            &heaps[0],
            START + page_size()..end,
            |pages| {
                let numbers =
                    (pages.start - START) / page_size()..(pages.end - START) / page_size();
                found.extend((!pages.is_empty()).then_some(numbers));
            },
        );
        found
    }

    #[test]
    fn a_chunk_in_a_fast_bin_joins_its_neighbours_and_one_in_a_cache_parts_them() {
        with_each_page_size(|| {
            let (free, cached) = ((3 * page_size(), State::Free), (LEAST_CHUNK, State::Cached));
            let fast = (LEAST_CHUNK, State::Fast);
            let joined = trimmed_pages(&[free, fast, fast, free, cached], true);
            assert_eq!(joined, [2..7, 8..16]);
            let parted = trimmed_pages(&[free, cached, free, cached], true);
            assert_eq!(parted, [2..4, 5..7, 8..16]);
        });
    }

    #[test]
    fn what_joins_the_top_is_given_back_only_in_the_break_segment() {
        with_each_page_size(|| {
            let chunks = [(3 * page_size(), State::Free), (LEAST_CHUNK, State::Fast)];
            assert_eq!(trimmed_pages(&chunks, true).pop(), Some(2..16));
            assert!(trimmed_pages(&chunks, false).is_empty());
        });
    }

    #[test]
    fn a_fast_bin_with_a_loop_ends() {
        let mut memory = Array::zeroed(START, page_size());
        let chunk = |number: usize| START + (number + 1) * LEAST_CHUNK;
        memory.set(START, chunk(0));
        for (number, next) in [(0, 1), (1, 2), (2, 3), (3, 1)] {
            memory.set(chunk(number) + WORD, LEAST_CHUNK | PREVIOUS_IN_USE);
            memory.set(chunk(number) + HEADER, chunk(next));
        }
        let mut found = Vec::new();
        follow(&memory, START, LEAST_CHUNK, &mut found);
        assert!((0..4).all(|number| found.contains(&chunk(number))));
    }
}
