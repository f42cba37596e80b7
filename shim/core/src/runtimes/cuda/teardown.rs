//! The end of a context, which frees its blocks and must not hide them. Runs in the driver hooks.

use super::block::{Block, Key, is_index};
use super::contexts::{self, Context};
use super::guards::{self, Wait, quarantine};
use super::records::LEDGER;
use super::{captures, sparse_arrays};
use crate::heap::records;
use crate::ledger::Tracked;
use crate::sys::arch::{ADDRESS_BITS, LEAST_PAGE, page_size};
use crate::sys::{Span, WORD, kernel, pages};
use crate::unwind::SiteId;
use leakshim_schema::Resource;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Contexts that a call may be about to end.
pub struct Teardown {
    numbers: Vec<u32>,
    /// Their pinned and managed memory will be gone by the time of a check, and may have the only
    /// pointers to other blocks.
    pointers: BTreeMap<Key, Vec<usize>>,
}

impl Teardown {
    pub fn of(is_ending: impl Fn(&Context) -> bool) -> Self {
        let ending = contexts::all().into_iter().filter(is_ending);
        let numbers = ending.map(|context| context.place.context).collect();
        let pointers = BTreeMap::new();
        Self { numbers, pointers }
    }

    fn takes(&self, block: &Block) -> bool {
        block.ends_with_its_context() && self.numbers.contains(&block.place.context)
    }

    /// Checks and saves what the call at `at` would destroy.
    pub fn prepare(&mut self, at: SiteId) {
        if guards::is_on() {
            quarantine::empty();
            let is_ending = |block: &Block| self.numbers.contains(&block.place.context);
            guards::settle(is_ending, Wait::Forever, at);
            captures::await_permits();
        }
        let blocks: Vec<Block> = LEDGER.with(|ledger| ledger.blocks().collect());
        let held = blocks.iter().filter(|block| !is_index(block.resource));
        let values: FxHashSet<usize> = held.map(|block| block.value).collect();
        let lowest = values.iter().copied().min().unwrap_or(0);
        let range = lowest..=values.iter().copied().max().unwrap_or(0);
        // Pinned memory can be gigabytes of numbers, and nearly all fail the comparisons that come
        // before each lookup.
        let is_pointer = |word| {
            (LEAST_PAGE..1 << ADDRESS_BITS).contains(&word) && records::may_be_in_block(word)
                || range.contains(&word) && values.contains(&word)
        };
        for block in blocks.iter().filter(|block| block.is_host_readable()) {
            if self.takes(block) {
                let pointers = words_in(block.span(), is_pointer);
                self.pointers.insert(block.key(), pointers);
            }
        }
    }

    /// The call at `at` has ended the contexts.
    pub fn complete(mut self, at: SiteId) {
        quarantine::forget(&self.numbers);
        contexts::end(&self.numbers);
        let mut pointers = std::mem::take(&mut self.pointers);
        let pointers_in = |block: &Block| pointers.remove(&block.key()).unwrap_or_default();
        for block in LEDGER.reclaim(|block| self.takes(block), at, pointers_in) {
            if matches!(block.resource, Resource::Array | Resource::MipmappedArray) {
                sparse_arrays::forget(block.value, at);
            }
        }
    }
}

/// Reads only the pages that the host has now: touching others would fetch them from the device.
fn words_in(span: Span, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
    const BATCH: usize = 256 << 10;
    let (mut found, mut words) = (FxHashSet::default(), vec![0_usize; BATCH / WORD]);
    let all = pages::around(span.clone());
    for start in all.clone().step_by(BATCH) {
        let batch = start..all.end.min(start + BATCH);
        let mut answers = vec![0; batch.len() / page_size()];
        let _ = kernel::resident_pages(batch, &mut answers);
        let mut next = start;
        for run in answers.chunk_by(|a, b| a & 1 == b & 1) {
            let part = next.max(span.start)..span.end.min(next + run.len() * page_size());
            next += run.len() * page_size();
            if run[0] & 1 != 0 {
                let count = read_words(part.start, &mut words[..part.len() / WORD]);
                found.extend(
                    words[..count]
                        .iter()
                        .copied()
                        .filter(|&word| is_wanted(word)),
                );
            }
        }
    }
    found.into_iter().collect()
}

/// Returns how many could be read. The kernel fails where a load would fault.
fn read_words(address: usize, words: &mut [usize]) -> usize {
    let local = [words.as_mut_ptr() as usize, size_of_val(words)];
    let remote = [address, size_of_val(words)];
    let (local, remote) = (&raw const local as usize, &raw const remote as usize);
    let arguments = [kernel::tid() as usize, local, 1, remote, 1, 0];
    // SAFETY: the two arrays are `iovec`s, and only `words` is written.
    unsafe { kernel::call(libc::SYS_process_vm_readv, arguments) }.map_or(0, |bytes| bytes / WORD)
}
