//! How many bytes of any range of addresses are resident. Safe code; runs in a check.
//!
//! `smaps` has the true figure for each mapping. That is spread evenly over the pages that may have
//! been written, which is exact where the kernel names those and none is swapped out.

use crate::sys::memory::Memory;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, spans};

struct Piece {
    span: Span,
    bytes: usize,
    /// The bytes of all earlier pieces.
    before: usize,
}

#[derive(Default)]
pub struct Residency {
    /// In order of address.
    pieces: Vec<Piece>,
    /// The bytes of the spans that were left out.
    pub left_out: usize,
    /// How many bytes were taken for written and are not resident.
    pub unplaced: usize,
}

/// Whether the mapping may be or have a heap or a stack.
fn is_private_anonymous(mapping: &Mapping) -> bool {
    !mapping.shared && !mapping.is_file()
}

fn share(bytes: usize, part: usize, whole: usize) -> usize {
    match bytes == whole {
        true => part,
        false => (bytes as u128 * part as u128 / whole as u128) as usize,
    }
}

impl Residency {
    /// `figures` has the resident bytes of each of the mappings, where the kernel gives them.
    /// `left_out` is in order and apart.
    pub fn new(memory: &dyn Memory, figures: &[Option<usize>], left_out: &[Span]) -> Self {
        let mut residency = Self::default();
        for (mapping, &figure) in memory.mappings().iter().zip(figures) {
            let span = mapping.span.clone();
            let is_divided = is_private_anonymous(mapping);
            let parts = match figure {
                Some(0) => continue,
                None if !is_divided || !mapping.readable => continue,
                Some(bytes) if !is_divided || bytes == span.len() => vec![span.clone()],
                _ => memory.written_parts(span.clone()),
            };
            let length = |parts: &[Span]| parts.iter().map(Span::len).sum::<usize>();
            // The shim's own pages are still being written, and the kernel's may not be listed.
            let parts = match figure {
                Some(_) if parts.is_empty() => vec![span.clone()],
                _ => parts,
            };
            let whole = length(&parts);
            let bytes = figure.unwrap_or(whole);
            let kept = spans::subtract(parts, spans::overlapping(left_out, &span).to_vec());
            // The check goes on writing the shim's own pages after the figure was read, so a
            // shortfall that those can explain is theirs.
            let whole = match bytes < whole && length(&kept) <= bytes {
                true => bytes,
                false => whole,
            };
            if is_divided {
                residency.unplaced += length(&kept) - share(bytes.min(whole), length(&kept), whole);
            }
            let before = residency.total();
            for part in kept {
                residency.pieces.push(Piece {
                    bytes: share(bytes, part.len(), whole),
                    span: part,
                    before: residency.total(),
                });
            }
            residency.left_out += bytes - (residency.total() - before);
        }
        residency
    }

    pub fn total(&self) -> usize {
        self.pieces.last().map_or(0, |it| it.before + it.bytes)
    }

    fn below(&self, address: usize) -> usize {
        let after = self.pieces.partition_point(|it| it.span.start < address);
        self.pieces[..after].last().map_or(0, |piece| {
            let part = address.min(piece.span.end) - piece.span.start;
            piece.before + share(piece.bytes, part, piece.span.len())
        })
    }

    pub fn of(&self, span: &Span) -> usize {
        match span.is_empty() {
            true => 0,
            false => self.below(span.end) - self.below(span.start),
        }
    }

    pub fn of_all(&self, spans: &[Span]) -> usize {
        spans.iter().map(|span| self.of(span)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One mapping, of whose 100 units the first 20 and the last 20 have been written.
    struct Written([Mapping; 1]);

    impl Memory for Written {
        fn read(&self, _: usize, _: &mut [usize]) -> usize {
            0
        }

        fn mappings(&self) -> &[Mapping] {
            &self.0
        }

        fn written_parts(&self, _: Span) -> Vec<Span> {
            vec![100..120, 180..200]
        }
    }

    fn residency(figure: Option<usize>) -> Residency {
        let mapping = Mapping {
            span: 100..200,
            readable: true,
            writable: true,
            executable: false,
            shared: false,
            name: Vec::new(),
        };
        Residency::new(&Written([mapping]), &[figure], &[0..50, 190..300])
    }

    #[test]
    fn the_kernels_figure_is_spread_over_the_written_pages() {
        for (figure, expected) in [
            (Some(40), [15, 30, 10, 0]),
            (None, [15, 30, 10, 0]),
            (Some(35), [15, 30, 5, 0]),
            (Some(20), [7, 15, 5, 15]),
        ] {
            let it = residency(figure);
            let found = [it.of(&(110..185)), it.total(), it.left_out, it.unplaced];
            assert_eq!(found, expected, "{figure:?}");
        }
    }
}
