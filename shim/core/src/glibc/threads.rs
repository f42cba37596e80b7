//! A thread's control block (TCB), glibc's `struct pthread`. Its address is the thread's `pthread_t`.
//! What reads memory runs in a check, and the rest may run anywhere after [`start`].
//!
//! The TCB and the static TLS lie at the top of the thread's stack, in one of two orders:
//!
//! ```text
//! x86-64    stack, TLS, TCB     the thread pointer is at the TCB's start
//! aarch64   stack, TCB, TLS     it is at the TCB's last two words, of which the first leads to the DTV
//! ```
//!
//! glibc keeps a finished thread's stack mapped for reuse, so a check must find those stacks and leave
//! them out. The fields move between releases, so each is recognised by its value.

use super::loader;
use crate::sys::arch::{LEAST_PAGE, TLS_IS_ABOVE, page_size, thread_pointer};
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The offsets at which a TCB holds its own address, if it starts at the thread pointer.
const SELF_POINTER_OFFSETS: [usize; 2] = [0, 16];

/// glibc's `SIGSETXID`, which a program can neither block nor wait for through glibc. Its own handler
/// ignores a queued one.
pub const RESERVED_SIGNAL: i32 = 33;

/// The size in glibc 2.28 to 2.33, which do not state it.
static SIZE: AtomicUsize = AtomicUsize::new(2304);
static ALIGNMENT: AtomicUsize = AtomicUsize::new(LEAST_ALIGNMENT);
const LEAST_ALIGNMENT: usize = 64;
/// Where TLS is above: how much of a stack lies above the thread pointer, before any rounding down.
static ABOVE: AtomicUsize = AtomicUsize::new(0);
/// There too: the offset in a TCB of the end of its [`specific_data`], or zero until a check asks.
static SPECIFIC_END: AtomicUsize = AtomicUsize::new(0);
const SPECIFIC_LENGTH: usize = 32 * 2 * WORD;

pub(super) fn start() {
    if TLS_IS_ABOVE {
        return measure_with_tls_above();
    }
    if let Some(size) = loader::variable(c"_thread_db_sizeof_pthread") {
        // SAFETY: glibc exports this 32-bit constant for debuggers.
        SIZE.store(unsafe { *(size.address() as *const u32) } as usize, Relaxed);
    }
    let headers = loader::objects().flat_map(|object| object.headers);
    for tls in headers.filter(|header| header.p_type == libc::PT_TLS) {
        ALIGNMENT.fetch_max(tls.p_align as usize, Relaxed);
    }
}

fn measure_with_tls_above() {
    // SAFETY: takes nothing, and only reads the thread pointer.
    let below = thread_pointer() - unsafe { libc::pthread_self() } as usize;
    SIZE.store(below + 2 * WORD, Relaxed);
    let mut objects = loader::objects();
    if let Some(function) = objects.find_map(|object| object.find(c"_dl_get_tls_static_info")) {
        type Ask = extern "C" fn(size: &mut usize, alignment: &mut usize);
        let (mut size, mut alignment) = (0, 1);
        // SAFETY: the loader exports this for the sanitizers, with that signature.
        let ask = unsafe { std::mem::transmute::<usize, Ask>(function.address()) };
        ask(&mut size, &mut alignment);
        ABOVE.store(size.next_multiple_of(alignment), Relaxed);
        ALIGNMENT.store(alignment, Relaxed);
    }
}

/// How far the thread pointer lies into the TCB.
#[inline(always)]
pub(super) fn pointer_offset() -> usize {
    match TLS_IS_ABOVE {
        true => SIZE.load(Relaxed) - 2 * WORD,
        false => 0,
    }
}

/// The thread that has this thread pointer.
#[inline(always)]
pub fn at(thread_pointer: usize) -> usize {
    thread_pointer.wrapping_sub(pointer_offset())
}

#[inline(always)]
pub fn current() -> usize {
    at(thread_pointer())
}

pub fn tcb(thread: usize) -> Span {
    thread..thread + SIZE.load(Relaxed)
}

/// The static TLS that lies above the TCB. Any other lies below it, at the top of the stack.
pub fn tls_above(thread: usize) -> Span {
    let end = tcb(thread).end;
    end..end.max(thread + pointer_offset() + ABOVE.load(Relaxed))
}

/// The memory that glibc maps for the thread ends no higher, unless its TLS is aligned to pages.
pub fn highest_top(thread: usize) -> usize {
    match TLS_IS_ABOVE {
        true => tls_above(thread).end + ALIGNMENT.load(Relaxed),
        false => thread + LEAST_PAGE,
    }
}

/// A finished thread's stack may have been unmapped, and its place given to something else.
pub fn is_tcb(memory: &dyn Memory, pointer: usize) -> bool {
    if TLS_IS_ABOVE {
        return has_specific_data(memory, pointer);
    }
    let points_to_itself = |offset| memory.words(pointer + offset) == Some([pointer]);
    SELF_POINTER_OFFSETS.into_iter().all(points_to_itself)
}

/// Whether `pointer` has the field that points back to its data, where this thread's TCB has it.
fn has_specific_data(memory: &dyn Memory, pointer: usize) -> bool {
    if SPECIFIC_END.load(Relaxed) == 0 {
        let own = specific_data(memory, current());
        SPECIFIC_END.store(own.map_or(0, |own| own.end - current()), Relaxed);
    }
    let field = pointer + SPECIFIC_END.load(Relaxed);
    let has_dtv = |[dtv]: [usize; 1]| dtv >= LEAST_PAGE && dtv.is_multiple_of(WORD);
    memory.words(field) == Some([field.wrapping_sub(SPECIFIC_LENGTH)])
        && memory
            .words(pointer + pointer_offset())
            .is_some_and(has_dtv)
}

/// Where in its page a TCB lies, on a stack of whole pages that glibc has mapped.
pub fn usual_place_in_page() -> usize {
    let below_top = match TLS_IS_ABOVE {
        true => ABOVE.load(Relaxed) + pointer_offset(),
        false => SIZE.load(Relaxed).next_multiple_of(ALIGNMENT.load(Relaxed)),
    };
    below_top.wrapping_neg() % page_size()
}

fn fields(memory: &dyn Memory, thread: usize) -> Vec<usize> {
    let mut words = vec![0; SIZE.load(Relaxed) / WORD];
    let count = memory.read(thread, &mut words);
    words.truncate(count);
    words
}

/// The whole of a thread's stack, with its guard. The TCB has the start and the size side by side,
/// and no other pair of words describes a range that ends just above the TCB and the TLS.
pub fn stack(memory: &dyn Memory, thread: usize) -> Option<Span> {
    let lowest_top = tls_above(thread).end - LEAST_ALIGNMENT;
    let tops = lowest_top..=lowest_top + page_size() + ALIGNMENT.load(Relaxed);
    fields(memory, thread).windows(2).find_map(|pair| {
        let (start, top) = (pair[0], pair[0].checked_add(pair[1])?);
        let is_below = (LEAST_PAGE..thread.saturating_sub(LEAST_PAGE)).contains(&start);
        let is_stack = is_below && start.is_multiple_of(page_size()) && tops.contains(&top);
        // Sums do not care for order, but no stack is larger than its own address.
        (is_stack && pair[1] < start).then_some(start..top)
    })
}

/// The part of the TCB that has the first 32 values of `pthread_setspecific`. It is followed by an
/// array whose first item points back to it.
pub fn specific_data(memory: &dyn Memory, thread: usize) -> Option<Span> {
    let addresses = (thread..).step_by(WORD);
    let mut fields = addresses
        .zip(fields(memory, thread))
        .skip(SPECIFIC_LENGTH / WORD + 1);
    let (end, start) = fields.find(|&(address, word)| word == address - SPECIFIC_LENGTH)?;
    Some(start..end)
}
