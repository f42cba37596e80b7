//! Wipes recycled memory, in which an earlier owner's pointers would hide leaks. May run inside
//! malloc.

use super::forwarding;
use crate::config;
use crate::sys::arch::{LEAST_PAGE, page_size, zero_vectors};
use crate::sys::{Span, WORD, kernel, pages};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Above so many pages it pays to ask the kernel which pages have ever been touched.
const LARGE_PAGES: usize = 4;
/// Above this it pays to give pages back rather than to fill them.
const HUGE: usize = 1 << 20;

/// Zeroes a small block.
///
/// # Safety
/// `block` must have `usable` writable bytes, at least 16.
#[inline(always)]
pub unsafe fn small(block: usize, usable: usize) {
    let end = block + usable;
    // SAFETY: the stores overlap rather than pass either end. Few sizes lead to a branch, which
    // would often be mispredicted.
    unsafe {
        if usable <= 64 {
            zero_vectors::<1>(block);
            zero_vectors::<1>((block + 16).min(end - 16));
            zero_vectors::<1>((block + 32).min(end - 16));
            zero_vectors::<1>(end - 16);
        } else if usable <= 256 {
            zero_vectors::<4>(block);
            zero_vectors::<4>((block + 64).min(end - 64));
            zero_vectors::<4>((block + 128).min(end - 64));
            zero_vectors::<4>(end - 64);
        } else {
            (block as *mut u8).write_bytes(0, usable);
        }
    }
}

/// Remembers spans that were wholly resident, since a buffer that is in steady use keeps coming back.
fn memo_of(span: &Span) -> &'static AtomicUsize {
    static MEMOS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
    &MEMOS[span.start / LEAST_PAGE % MEMOS.len()]
}

/// Fills `span` without paging in what is still fresh from the kernel.
///
/// # Safety
/// `span` must be part of a block that nothing uses yet.
#[inline(always)]
pub unsafe fn any(span: Span) {
    // SAFETY: the caller's promise.
    unsafe {
        match span.len() {
            0 => {}
            16..=256 if config::get().fill == 0 => small(span.start, span.len()),
            length if length < LARGE_PAGES * page_size() => fill(span),
            _ if memo_of(&span).load(Relaxed) == span.start ^ span.len() << 32 => fill(span),
            _ => resident_part(span),
        }
    }
}

/// # Safety
/// As [`any`].
unsafe fn fill(span: Span) {
    // SAFETY: the caller's promise.
    unsafe { (span.start as *mut u8).write_bytes(config::get().fill, span.len()) };
}

/// # Safety
/// As [`any`].
#[inline(never)]
unsafe fn resident_part(span: Span) {
    const BATCH: usize = 512;
    let whole = pages::inside(span.clone());
    // SAFETY: the caller's promise covers every part of `span`.
    unsafe {
        fill(span.start..whole.start);
        fill(whole.end..span.end);
        // Where the kernel will not say which pages were touched, it can still drop them all.
        let is_cheaper = !pages::is_residency_known() && whole.len() >= HUGE;
        let is_own = forwarding::is_glibc() && config::get().fill == 0;
        if is_cheaper && is_own && pages::advise(whole.clone(), libc::MADV_DONTNEED) {
            return;
        }
        for start in whole.clone().step_by(BATCH * page_size()) {
            let batch = start..whole.end.min(start + BATCH * page_size());
            let mut resident = [1; BATCH];
            let _ = kernel::resident_pages(batch.clone(), &mut resident);
            if whole.len() < HUGE
                && resident[..batch.len() / page_size()]
                    .iter()
                    .all(|page| page & 1 != 0)
            {
                memo_of(&span).store(span.start ^ span.len() << 32, Relaxed);
            }
            let mut next = start;
            for run in resident[..batch.len() / page_size()].chunk_by(|a, b| a & 1 == b & 1) {
                let pages = next..next + run.len() * page_size();
                next = pages.end;
                if run[0] & 1 != 0 {
                    wipe_pages(pages);
                }
            }
        }
    }
}

/// A long run that the last owner left blank goes back to the kernel. Otherwise a program that
/// keeps allocating a large buffer, and uses a little of it, would pay for all of it each time.
///
/// # Safety
/// As [`any`], and `span` must be whole pages.
unsafe fn wipe_pages(span: Span) {
    // SAFETY: the caller's promise. The pages are resident, and whatever they hold is only
    // compared with zero.
    unsafe {
        let words = std::slice::from_raw_parts(span.start as *const usize, span.len() / WORD);
        let is_blank = |page: &&[usize]| page.iter().fold(0, |all, word| all | word) == 0;
        let blank = words
            .rchunks(page_size() / WORD)
            .take_while(is_blank)
            .count()
            * page_size();
        fill(span.start..span.end - blank);
        if blank >= HUGE {
            pages::advise(span.end - blank..span.end, libc::MADV_DONTNEED);
        }
    }
}
