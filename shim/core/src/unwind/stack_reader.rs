//! Reads a stack without trusting its unwind tables, which hand-written code often gets wrong.
//! May run anywhere.

use crate::sys::arch::LEAST_PAGE;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, kernel};
use std::cell::Cell;

#[derive(Clone)]
pub struct StackReader {
    /// The live part of the thread's own stack. Empty on a coroutine or an alternate stack.
    pub known: Span,
    last_readable_page: Cell<usize>,
}

impl StackReader {
    pub fn new(sp: usize, thread_stack: Span) -> Self {
        let is_own = thread_stack.contains(&sp);
        Self {
            known: if is_own { sp..thread_stack.end } else { 0..0 },
            last_readable_page: Cell::new(sp / LEAST_PAGE),
        }
    }

    /// For a thread that was interrupted, whose stack may just have overflowed.
    pub fn at_any(sp: usize, thread_stack: Span) -> Self {
        if kernel::is_readable(sp & !(WORD - 1)) {
            return Self::new(sp, thread_stack);
        }
        Self::for_code()
    }

    /// Knows of no stack, and so tests every page.
    pub fn for_code() -> Self {
        Self {
            known: 0..0,
            last_readable_page: Cell::new(usize::MAX),
        }
    }
}

impl Memory for StackReader {
    fn read(&self, address: usize, words: &mut [usize]) -> usize {
        let values = (address..)
            .step_by(WORD)
            .map_while(|address| self.word(address));
        words
            .iter_mut()
            .zip(values)
            .map(|(word, value)| *word = value)
            .count()
    }

    #[inline]
    fn word(&self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        if !self.known.contains(&address) && address / LEAST_PAGE != self.last_readable_page.get() {
            kernel::is_readable(address).then_some(())?;
            self.last_readable_page.set(address / LEAST_PAGE);
        }
        // SAFETY: the word is aligned, and in the live stack or in a page that was just read.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}
