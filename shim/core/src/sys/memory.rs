//! The one way in which the scan and the unwinder read the program's memory, so that tests can give
//! them plain arrays. Safe code; may run wherever the implementation may.
#![forbid(unsafe_code)]

use super::Span;
use super::procfs::{self, Mapping};

pub trait Memory {
    /// Fills `words` from `address` on, and returns how many could be read.
    fn read(&self, address: usize, words: &mut [usize]) -> usize;

    #[inline(always)]
    fn word(&self, address: usize) -> Option<usize> {
        let mut word = [0];
        (self.read(address, &mut word) == 1).then_some(word[0])
    }

    /// In order of address.
    fn mappings(&self) -> &[Mapping] {
        &[]
    }

    /// The parts of `span` that may hold a pointer, in order. Pages that were never written cannot.
    fn written_parts(&self, span: Span) -> Vec<Span> {
        vec![span]
    }

    /// How many bytes the program may use of the heap block `block`.
    fn usable_size(&self, block: Span) -> usize {
        block.len()
    }
}

impl dyn Memory + '_ {
    /// All `N` words at `address`, or none.
    pub fn words<const N: usize>(&self, address: usize) -> Option<[usize; N]> {
        let mut words = [0; N];
        (self.read(address, &mut words) == N).then_some(words)
    }

    pub fn mapping_at(&self, address: usize) -> Option<&Mapping> {
        procfs::mapping_at(self.mappings(), address)
    }
}
