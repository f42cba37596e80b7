//! A thread's control block (TCB), glibc's `struct pthread`. Runs in a check, but for [`start`].
//!
//! The TCB lies at the thread pointer, at the top of the thread's stack. glibc keeps a finished
//! thread's stack mapped for reuse, so a check must find those stacks and leave them out. The fields
//! move between releases, so each is recognised by its value.

use super::loader;
use crate::sys::arch::page_size;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The offsets at which a TCB holds its own address.
const SELF_POINTER_OFFSETS: [usize; 2] = [0, 16];

/// glibc's `SIGSETXID`, which a program can neither block nor wait for through glibc. Its own handler
/// ignores a queued one.
pub const RESERVED_SIGNAL: i32 = 33;

/// The size in glibc 2.28 to 2.33, which do not state it.
static SIZE: AtomicUsize = AtomicUsize::new(2304);
static ALIGNMENT: AtomicUsize = AtomicUsize::new(LEAST_ALIGNMENT);
const LEAST_ALIGNMENT: usize = 64;

pub(super) fn start() {
    if let Some(size) = loader::variable(c"_thread_db_sizeof_pthread") {
        // SAFETY: glibc exports this 32-bit constant for debuggers.
        SIZE.store(unsafe { *(size.address() as *const u32) } as usize, Relaxed);
    }
    let headers = loader::objects().flat_map(|object| object.headers);
    for tls in headers.filter(|header| header.p_type == libc::PT_TLS) {
        ALIGNMENT.fetch_max(tls.p_align as usize, Relaxed);
    }
}

pub fn tcb(thread: usize) -> Span {
    thread..thread + SIZE.load(Relaxed)
}

/// A finished thread's stack may have been unmapped, and its place given to something else.
pub fn is_tcb(memory: &dyn Memory, pointer: usize) -> bool {
    let points_to_itself = |offset| memory.words(pointer + offset) == Some([pointer]);
    SELF_POINTER_OFFSETS.into_iter().all(points_to_itself)
}

/// Where in its page a TCB lies, on a stack of whole pages that glibc has mapped.
pub fn usual_place_in_page() -> usize {
    let below_top = SIZE.load(Relaxed).next_multiple_of(ALIGNMENT.load(Relaxed));
    below_top.wrapping_neg() % page_size()
}

fn fields(memory: &dyn Memory, thread: usize) -> Vec<usize> {
    let mut words = vec![0; SIZE.load(Relaxed) / WORD];
    let count = memory.read(thread, &mut words);
    words.truncate(count);
    words
}

/// The whole of a thread's stack, with its guard. The TCB has the start and the size side by side,
/// and no other pair of words describes a range that ends just above the TCB.
pub fn stack(memory: &dyn Memory, thread: usize) -> Option<Span> {
    let lowest_top = tcb(thread).end - LEAST_ALIGNMENT;
    let tops = lowest_top..=lowest_top + page_size() + ALIGNMENT.load(Relaxed);
    fields(memory, thread).windows(2).find_map(|pair| {
        let (start, top) = (pair[0], pair[0].checked_add(pair[1])?);
        let is_below = (page_size()..thread.saturating_sub(page_size())).contains(&start);
        let is_stack = is_below && start.is_multiple_of(page_size()) && tops.contains(&top);
        // Sums do not care for order, but no stack is larger than its own address.
        (is_stack && pair[1] < start).then_some(start..top)
    })
}

/// The part of the TCB that has the first 32 values of `pthread_setspecific`. It is followed by an
/// array whose first item points back to it.
pub fn specific_data(memory: &dyn Memory, thread: usize) -> Option<Span> {
    const LENGTH: usize = 32 * 2 * WORD;
    let addresses = (thread..).step_by(WORD);
    let mut fields = addresses
        .zip(fields(memory, thread))
        .skip(LENGTH / WORD + 1);
    let (end, start) = fields.find(|&(address, word)| word == address - LENGTH)?;
    Some(start..end)
}
