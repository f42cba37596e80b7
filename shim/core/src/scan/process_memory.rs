//! Reads the program's memory without trusting it to be there. Runs in a check.
//!
//! Guard pages, truncated files and protection keys all show up as a fault, from which the reader
//! recovers. Pages that were never written are not read at all.

use super::written::WrittenPages;
use crate::allocator::{self, ALLOCATOR};
use crate::glibc::malloc;
use crate::heap::slot::Place;
use crate::heap::{Block, table};
use crate::sys::arch::{SignalContext, copy_words, page_size, recover_from_copy};
use crate::sys::memory::Memory;
use crate::sys::procfs::{self, Mapping};
use crate::sys::signal::{self, Action};
use crate::sys::{Span, WORD, heap, kernel};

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

pub struct ProcessMemory<'a> {
    mappings: &'a [Mapping],
    written: WrittenPages,
}

impl<'a> ProcessMemory<'a> {
    /// [`FaultHandlers`] must be installed, as they are throughout a check.
    pub fn open(mappings: &'a [Mapping], is_stopped: bool) -> Self {
        let written = WrittenPages::open(is_stopped);
        Self { mappings, written }
    }
}

impl Memory for ProcessMemory<'_> {
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        // SAFETY: `words` has room, and the handlers recover from a fault.
        unsafe { copy_words(words.as_mut_ptr(), address, words.len()) }
    }

    fn mappings(&self) -> &[Mapping] {
        self.mappings
    }

    fn written_parts(&self, span: Span) -> Vec<Span> {
        let mapping = procfs::mapping_at(self.mappings, span.start);
        self.written.parts(span, mapping)
    }

    fn usable_size(&self, block: Span) -> usize {
        if let Some(place) = Place::at(block.start) {
            return place.usable_size();
        }
        // glibc's own function would follow a damaged header out of the heap.
        let usable = if allocator::has_known_chunks() {
            self.word(block.start - WORD).map_or(0, malloc::usable_size)
        } else {
            // SAFETY: the block has a record, and a record is removed before its block is freed.
            let measure =
                |(_, live): (_, Block)| unsafe { ALLOCATOR.usable_size(live.address, live.size) };
            table::find(block.start).map_or(0, measure)
        };
        // The program may have overwritten the header.
        usable.clamp(block.len(), block.len() * 2 + page_size())
    }
}
