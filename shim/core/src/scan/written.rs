//! Which pages of the process have ever been written, and so may hold a pointer. Runs in a check.
//!
//! Programs reserve terabytes that they never touch, and reading an untouched page costs a fault.
//! Kernels differ in how they can be asked, so these are tried in turn:
//!
//! 1. `/proc/self/pagemap`, by its `ioctl` since Linux 6.7 and otherwise by reading it.
//! 2. `mincore`, if nothing has been swapped out, and unless it calls every page resident.
//! 3. `/proc/self/smaps`, which is all that gVisor has. See [`blank`](super::blank).

use super::blank;
use crate::sys::arch::page_size;
use crate::sys::file::File;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, kernel, pages, spans};

/// How many pages one question to the kernel covers.
const BATCH: usize = 4096;

pub enum WrittenPages {
    PageMap(File),
    Resident,
    /// Any but these, which are in order.
    AllBut(Vec<Span>),
}

impl WrittenPages {
    /// `is_stopped` says that no other thread can be changing the mappings.
    pub fn open(is_stopped: bool) -> Self {
        let page_map = File::open(b"/proc/thread-self/pagemap").ok();
        match page_map.filter(sees_own_stack) {
            Some(page_map) => Self::PageMap(page_map),
            None if pages::is_residency_known() && !kernel::is_swap_in_use() => Self::Resident,
            None => Self::AllBut(blank::find(is_stopped)),
        }
    }

    /// The parts of `span`, which starts in `mapping`, that may hold a pointer, in order.
    pub fn parts(&self, span: Span, mapping: Option<&Mapping>) -> Vec<Span> {
        let all = pages::around(span.clone());
        let found = match self {
            // Another process may have written these.
            _ if mapping.is_some_and(|mapping| mapping.shared) => page_by_page(all, resident_pages),
            Self::PageMap(page_map) => search(page_map, all.clone())
                .unwrap_or_else(|| page_by_page(all, |batch| mapped_pages(page_map, batch))),
            _ if mapping.is_some_and(|mapping| mapping.is_file() && !mapping.writable) => {
                Vec::new()
            }
            Self::Resident => page_by_page(all, resident_pages),
            Self::AllBut(blank) => {
                spans::subtract(vec![all.clone()], spans::overlapping(blank, &all).to_vec())
            }
        };
        found
            .iter()
            .map(|part| spans::overlap(part, &span))
            .collect()
    }
}

/// A sandbox may offer the file and fill it with zeroes.
fn sees_own_stack(page_map: &File) -> bool {
    let local = std::hint::black_box(0_usize);
    let address = &raw const local as usize;
    let mut entry = [0; WORD];
    page_map.read_at(&mut entry, address / page_size() * WORD) == Ok(WORD) && is_written(&entry)
}

/// `ask` gives an answer for each page of a batch.
fn page_by_page(all: Span, ask: impl Fn(Span) -> Vec<bool>) -> Vec<Span> {
    let mut parts = Vec::new();
    for start in all.clone().step_by(BATCH * page_size()) {
        let batch = start..all.end.min(start + BATCH * page_size());
        let answers = batch.clone().step_by(page_size()).zip(ask(batch));
        for (page, _) in answers.filter(|&(_, is_wanted)| is_wanted) {
            spans::append(&mut parts, page..page + page_size());
        }
    }
    parts
}

fn resident_pages(batch: Span) -> Vec<bool> {
    let mut answers = vec![1; batch.len() / page_size()];
    let _ = kernel::resident_pages(batch, &mut answers);
    answers.into_iter().map(|answer| answer & 1 != 0).collect()
}

fn is_written(entry: &[u8]) -> bool {
    const PRESENT_OR_SWAPPED: u8 = 0b1100_0000;
    const UNCHANGED_FILE_PAGE: u8 = 0b0010_0000;
    let flags = entry[WORD - 1];
    flags & PRESENT_OR_SWAPPED != 0 && flags & UNCHANGED_FILE_PAGE == 0
}

fn mapped_pages(page_map: &File, batch: Span) -> Vec<bool> {
    let mut entries = vec![0; batch.len() / page_size() * WORD];
    match page_map.read_at(&mut entries, batch.start / page_size() * WORD) == Ok(entries.len()) {
        true => entries.chunks(WORD).map(is_written).collect(),
        false => vec![true; batch.len() / page_size()],
    }
}

/// The kernel searches its page tables, which takes no longer for a
/// reservation of terabytes than for the pages that are in use.
fn search(page_map: &File, pages: Span) -> Option<Vec<Span>> {
    const PAGEMAP_SCAN: usize = 0xc060_6610;
    const FILE_OR_ZERO: usize = 1 << 2 | 1 << 5;
    const PRESENT_OR_SWAPPED: usize = 1 << 3 | 1 << 4;
    #[repr(C)]
    #[derive(Default)]
    struct Search {
        size: usize,
        flags: usize,
        start: usize,
        end: usize,
        searched_until: usize,
        results: usize,
        capacity: usize,
        max_pages: usize,
        inverted: usize,
        all_of: usize,
        any_of: usize,
        reported: usize,
    }
    let (mut written, mut results) = (Vec::new(), [[0_usize; 3]; 64]);
    let mut search = Search {
        size: size_of::<Search>(),
        start: pages.start,
        end: pages.end,
        results: &raw mut results as usize,
        capacity: results.len(),
        inverted: FILE_OR_ZERO,
        all_of: FILE_OR_ZERO,
        any_of: PRESENT_OR_SWAPPED,
        ..Search::default()
    };
    while search.start < search.end {
        let arguments = [
            page_map.descriptor(),
            PAGEMAP_SCAN,
            &raw mut search as usize,
        ];
        // SAFETY: `search` is a `pm_scan_arg`, and names an array of `page_region`s.
        let count = unsafe { kernel::call(libc::SYS_ioctl, arguments) }.ok()?;
        for &[start, end, _] in &results[..count] {
            spans::append(&mut written, start..end);
        }
        search.start = Some(search.searched_until).filter(|&next| next > search.start)?;
    }
    Some(written)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::with_each_page_size;

    #[test]
    fn each_answer_of_the_kernel_stands_for_one_page_of_any_size() {
        with_each_page_size(|| {
            let page = page_size();
            let is_written = |address| [3, 4, BATCH + 7].contains(&(address / page));
            let ask = |batch: Span| batch.step_by(page).map(is_written).collect();
            assert_eq!(
                page_by_page(page..2 * BATCH * page, ask),
                [3 * page..5 * page, (BATCH + 7) * page..(BATCH + 8) * page]
            );
        });
    }
}
