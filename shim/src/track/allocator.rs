//! The allocator that the shim forwards to, and what is known of its layout. May run anywhere
//! once started.

use super::table::Block;
use crate::sys::locals::Locals;
use crate::sys::next::{self, Next};
use crate::sys::{Span, WORD, loader};
use crate::unwind::modules::{self, Role};
use once_cell::race::OnceBox;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub static MALLOC: Next = Next::new(c"malloc");
pub static CALLOC: Next = Next::new(c"calloc");
pub static REALLOC: Next = Next::new(c"realloc");
pub static FREE: Next = Next::new(c"free");
pub static USABLE_SIZE: Next = Next::new(c"malloc_usable_size");

static IS_GLIBC: AtomicBool = AtomicBool::new(false);
/// A replacement allocator need not have a `malloc_usable_size`, and glibc's would misread its blocks.
static CAN_MEASURE: AtomicBool = AtomicBool::new(false);
static SLACK_IS_USED: AtomicBool = AtomicBool::new(false);
static LIBRARY: OnceBox<Library> = OnceBox::new();

/// A replacement allocator's library.
struct Library {
    span: Span,
    locals: Option<Locals>,
}

pub fn start() {
    let Some((owner, malloc)) = next::after_shim(MALLOC.name) else {
        return;
    };
    IS_GLIBC.store(owner.find(c"gnu_get_libc_version").is_some(), Relaxed);
    CAN_MEASURE.store(owner.find(USABLE_SIZE.name).is_some(), Relaxed);
    if Role::of(owner) == Role::Allocator
        && let Some(module) = modules::note_at(malloc.address())
    {
        let _ = LIBRARY.set(Box::new(Library {
            span: module.span.clone(),
            locals: Locals::of(owner),
        }));
    }
    for function in [&MALLOC, &CALLOC, &REALLOC, &FREE, &USABLE_SIZE] {
        function.find();
    }
    modules::note_at(loader::shim_landmark());
}

pub fn is_glibc() -> bool {
    IS_GLIBC.load(Relaxed)
}

/// Whether the allocator is a library that does nothing else, such as jemalloc's.
pub fn has_own_library() -> bool {
    LIBRARY.get().is_some()
}

/// Whether `address` lies in a replacement allocator's library.
pub fn contains(address: usize) -> bool {
    LIBRARY
        .get()
        .is_some_and(|library| library.span.contains(&address))
}

/// A replacement allocator's thread-local variables.
pub fn locals() -> Option<Locals> {
    LIBRARY.get()?.locals
}

/// The program has asked for a block's usable size, so it may keep pointers past what it requested.
pub fn note_use_of_slack() {
    if !slack_is_used() {
        SLACK_IS_USED.store(true, Relaxed);
    }
}

/// The program has called `malloc_usable_size`. That shows that it works, as it does under an
/// allocator that only passes calls on.
pub fn note_measuring() {
    if !CAN_MEASURE.load(Relaxed) {
        CAN_MEASURE.store(true, Relaxed);
    }
    note_use_of_slack();
}

pub fn slack_is_used() -> bool {
    SLACK_IS_USED.load(Relaxed)
}

/// # Safety
/// `block` must be live.
#[inline(always)]
pub unsafe fn release(block: usize) {
    // SAFETY: the caller's promise.
    unsafe { FREE.call([block]) };
}

/// Of the block at `address`, for which `size` bytes were requested.
///
/// # Safety
/// The block must be live.
pub unsafe fn usable_size(address: usize, size: usize) -> usize {
    // SAFETY: the caller's promise; glibc keeps its header just before the block.
    unsafe {
        match is_glibc() {
            true => glibc::usable_size(*((address - WORD) as *const usize)),
            false if CAN_MEASURE.load(Relaxed) => USABLE_SIZE.call([address]),
            false => size,
        }
    }
}

/// For a check, during which a block that has a record is live.
pub fn recorded_usable_size(block: &Block) -> usize {
    // SAFETY: a record is removed before its block is freed.
    unsafe { usable_size(block.address, block.size) }
}

/// Whether the block is a mapping of its own, which is fresh when allocated and gone when freed.
///
/// # Safety
/// `block` must be live.
pub unsafe fn has_own_mapping(block: usize) -> bool {
    // SAFETY: the caller's promise; glibc keeps its header just before the block.
    is_glibc() && unsafe { *((block - WORD) as *const usize) } & glibc::IS_MAPPED != 0
}

/// The layout of glibc's chunks and arenas, which has not changed since 2.26.
pub mod glibc {
    use crate::sys::WORD;

    pub const ALIGNMENT: usize = 2 * WORD;
    pub const HEADER: usize = 2 * WORD;
    pub const IS_MAPPED: usize = 2;
    /// The size and the alignment of each heap of an arena other than the main one.
    pub const HEAP_SIZE: usize = 64 << 20;
    /// An arena has in a row its top chunk, its last remainder and both ends of 127 bins.
    pub const CHUNK_POINTERS: usize = 2 + 2 * 127;

    /// The usable size of the smallest chunk that holds `size` bytes. Its last word is also the
    /// first of the next chunk.
    #[inline(always)]
    pub fn least_usable_size(size: usize) -> usize {
        (((size + WORD + ALIGNMENT - 1) & !(ALIGNMENT - 1)) - WORD).max(3 * WORD)
    }

    /// The usable size, from the word before a block.
    pub fn usable_size(header: usize) -> usize {
        let overhead = if header & IS_MAPPED == 0 {
            WORD
        } else {
            HEADER
        };
        (header & !7).saturating_sub(overhead)
    }

    /// Whether these words, at an address aligned to [`HEAP_SIZE`], begin an arena's heap.
    pub fn is_heap_header([arena, previous, size, accessible]: [usize; 4]) -> bool {
        (4 * WORD..=8 * WORD).contains(&(arena % HEAP_SIZE))
            && arena > HEAP_SIZE
            && previous.is_multiple_of(HEAP_SIZE)
            && (1..=accessible).contains(&size)
            && accessible <= HEAP_SIZE
            && accessible.is_multiple_of(crate::sys::arch::PAGE)
    }
}
