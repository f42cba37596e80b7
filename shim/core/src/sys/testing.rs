//! What the unit tests share.

use super::memory::Memory;
use super::{Span, WORD};
use proptest::test_runner::{Config, RngSeed};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A property test sees the same cases on every run.
pub fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The start of 32 MiB of addresses that no other test uses, and where nothing is mapped. The side
/// table is the whole process's, and tests run side by side.
pub fn unused_addresses() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 44);
    NEXT.fetch_add(32 << 20, Relaxed)
}

/// An array of words that pretends to lie at `start`. Nothing else can be read.
pub struct Array {
    pub start: usize,
    pub words: Vec<usize>,
}

impl Array {
    pub fn zeroed(start: usize, bytes: usize) -> Self {
        let words = vec![0; bytes / WORD];
        Self { start, words }
    }

    pub fn set(&mut self, address: usize, value: usize) {
        self.words[(address - self.start) / WORD] = value;
    }
}

impl Memory for Array {
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        let first = address.wrapping_sub(self.start) / WORD;
        let rest = self.words.get(first..).unwrap_or_default();
        let count = rest.len().min(words.len());
        words[..count].copy_from_slice(&rest[..count]);
        count
    }

    /// The scan also asks this of the side table, whose used part is never longer than the array.
    fn written_parts(&self, span: Span) -> Vec<Span> {
        let longest = self.words.len() * WORD;
        let first_part = span.start..span.end.min(span.start + longest);
        vec![first_part]
    }
}
