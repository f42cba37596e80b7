//! Memory in which the pools' records point to none of their blocks. Safe code; runs in a check.

use crate::scan::blocks::untagged;
use crate::sys::memory::Memory;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, spans};

/// Each list is in order and apart.
pub struct Masked<'a> {
    memory: &'a dyn Memory,
    records: Vec<Span>,
    /// A word of the records that points into one of these reads as zero.
    targets: Vec<Span>,
    /// The pools' host blocks, of which malloc knows nothing.
    on_host: Vec<Span>,
    /// These words read as zero, whatever they point to.
    stale: Vec<Span>,
}

impl<'a> Masked<'a> {
    pub(super) fn new(
        memory: &'a dyn Memory,
        records: Vec<Span>,
        targets: Vec<Span>,
        on_host: Vec<Span>,
    ) -> Self {
        Self {
            memory,
            records,
            targets,
            on_host,
            stale: Vec::new(),
        }
    }

    pub(super) fn without(self, stale: Vec<Span>) -> Self {
        Self { stale, ..self }
    }
}

impl Memory for Masked<'_> {
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        let count = self.memory.read(address, words);
        let read = address..address + count * WORD;
        for records in spans::overlapping(&self.records, &read) {
            let part = spans::overlap(records, &read);
            let (first, end) = (part.start - address, part.end - address);
            for word in words.iter_mut().take(end / WORD).skip(first.div_ceil(WORD)) {
                if *word != 0 && spans::contain(&self.targets, untagged(*word)) {
                    *word = 0;
                }
            }
        }
        for stale in spans::overlapping(&self.stale, &read) {
            let part = spans::overlap(stale, &read);
            words[(part.start - address) / WORD..(part.end - address) / WORD].fill(0);
        }
        count
    }

    fn mappings(&self) -> &[Mapping] {
        self.memory.mappings()
    }

    fn written_parts(&self, span: Span) -> Vec<Span> {
        self.memory.written_parts(span)
    }

    fn usable_size(&self, block: Span) -> usize {
        match spans::contain(&self.on_host, block.start) {
            true => block.len(),
            false => self.memory.usable_size(block),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::Array;

    #[test]
    fn only_the_records_pointers_to_blocks_are_hidden() {
        const START: usize = 0x10000;
        const BLOCK: usize = 0x7000_0000;
        let given = [BLOCK, BLOCK, BLOCK + 64, 1 << 60 | BLOCK, BLOCK + 8, BLOCK];
        let mut memory = Array::zeroed(START, 64);
        (given.into_iter().zip(0..)).for_each(|(word, at)| memory.set(START + at * WORD, word));
        let (records, block) = (START + WORD..START + 5 * WORD, BLOCK..BLOCK + 64);
        let masked: &dyn Memory = &Masked::new(&memory, vec![records], vec![block], Vec::new());
        assert_eq!(
            masked.words(START),
            Some([BLOCK, 0, BLOCK + 64, 0, 0, BLOCK])
        );
    }
}
