//! Reads the program's memory without trusting it to be there. Runs in a check.
//!
//! Guard pages, truncated files and protection keys all show up as a fault, from which the reader
//! recovers. Pages that were never written are not read at all.

use super::spans;
use crate::sys::arch::{PAGE, SignalContext, copy_words, recover_from_copy};
use crate::sys::file::File;
use crate::sys::memory::ReadWords;
use crate::sys::procfs::{self, Mapping};
use crate::sys::signal::{self, Action};
use crate::sys::{Span, WORD, heap, kernel, pages};

const FAULTS: [i32; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// While this lives, a fault in [`Memory::read`] cuts the read short, and any other fault in the
/// check abandons it.
pub struct FaultHandlers([Action; 2]);

impl FaultHandlers {
    pub fn install() -> Self {
        extern "C" fn on_fault(_: i32, _: &libc::siginfo_t, context: &mut SignalContext) {
            if !recover_from_copy(context) {
                heap::abandon_any_check();
                // Another thread faulted. It will do so again, until its own handler is back.
                kernel::yield_now();
            }
        }
        let action = Action::calling(on_fault, 0);
        let earlier = FAULTS.map(|fault| action.install(fault));
        // A seccomp filter's trap is fatal when blocked.
        signal::set_mask(
            !(FAULTS.map(signal::bit).iter().sum::<u64>() | signal::bit(libc::SIGSYS)),
        );
        Self(earlier)
    }
}

impl Drop for FaultHandlers {
    fn drop(&mut self) {
        signal::set_mask(u64::MAX);
        for (fault, action) in FAULTS.into_iter().zip(self.0) {
            action.install(fault);
        }
    }
}

pub struct Memory<'a> {
    pub mappings: &'a [Mapping],
    page_map: Option<File>,
}

/// How many pages one question to the kernel covers.
const BATCH: usize = 4096;

impl ReadWords for Memory<'_> {
    #[inline(always)]
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        // SAFETY: `words` has room, and the handlers recover from a fault.
        unsafe { copy_words(words.as_mut_ptr(), address, words.len()) }
    }
}

impl<'a> Memory<'a> {
    /// [`FaultHandlers`] must be installed, as they are throughout a check.
    pub fn open(mappings: &'a [Mapping]) -> Self {
        let page_map = File::open(b"/proc/thread-self/pagemap").ok();
        Self { mappings, page_map }
    }

    pub fn mapping_at(&self, address: usize) -> Option<&'a Mapping> {
        procfs::mapping_at(self.mappings, address)
    }

    /// The parts of `span` that may hold a pointer, in order: in private memory, the pages that
    /// the process has written.
    pub fn written_parts(&self, span: Span) -> Vec<Span> {
        let mapping = self.mapping_at(span.start);
        let is_shared = mapping.is_some_and(|mapping| mapping.shared);
        let all = pages::around(span.clone());
        if !is_shared && let Some(written) = self.search_written(all.clone()) {
            return written
                .iter()
                .map(|pages| spans::overlap(pages, &span))
                .collect();
        }
        let mut parts = Vec::new();
        for start in all.clone().step_by(BATCH * PAGE) {
            let batch = start..all.end.min(start + BATCH * PAGE);
            let add = |page: usize| {
                let page = start + page * PAGE..start + (page + 1) * PAGE;
                spans::append(&mut parts, spans::overlap(&page, &span));
            };
            if !is_shared && let Some(written) = self.written_pages(batch.clone()) {
                written.for_each(add);
            } else if mapping.is_some_and(|mapping| mapping.is_file() && !mapping.writable) {
                break;
            } else if is_shared || all.len() > 1 << 30 {
                resident_pages(batch).for_each(add);
            } else {
                (0..batch.len() / PAGE).for_each(add);
            }
        }
        parts
    }

    /// Since Linux 6.7 the kernel can search its page tables, which takes no longer for a
    /// reservation of terabytes than for the pages that are in use.
    fn search_written(&self, pages: Span) -> Option<Vec<Span>> {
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
                self.page_map.as_ref()?.descriptor(),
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

    fn written_pages(&self, batch: Span) -> Option<impl Iterator<Item = usize>> {
        const PRESENT_OR_SWAPPED: u8 = 0b1100_0000;
        const UNCHANGED_FILE_PAGE: u8 = 0b0010_0000;
        let mut entries = vec![0; batch.len() / PAGE * WORD];
        let length = self
            .page_map
            .as_ref()?
            .read_at(&mut entries, batch.start / PAGE * WORD);
        (length == Ok(entries.len())).then_some(())?;
        Some((0..batch.len() / PAGE).filter(move |page| {
            let flags = entries[page * WORD + WORD - 1];
            flags & PRESENT_OR_SWAPPED != 0 && flags & UNCHANGED_FILE_PAGE == 0
        }))
    }
}

/// Misses what has been swapped out, so it serves only where reading everything would not do.
fn resident_pages(batch: Span) -> impl Iterator<Item = usize> {
    let mut answers = vec![1; batch.len() / PAGE];
    let _ = kernel::resident_pages(batch, &mut answers);
    (0..answers.len()).filter(move |&page| answers[page] & 1 != 0)
}
