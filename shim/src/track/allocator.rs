//! The allocator that the shim forwards to. May run anywhere once started.

use super::bins::SMALL;
use super::table::Granule;
use crate::glibc::tls::StaticTls;
use crate::glibc::{self, malloc};
use crate::sys::next::{self, Next};
use crate::sys::{Span, WORD, kernel, link_map, loader};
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
static IS_EXAMINED: AtomicBool = AtomicBool::new(false);
static HAS_KNOWN_CHUNKS: AtomicBool = AtomicBool::new(false);
/// A replacement allocator need not have a `malloc_usable_size`, and glibc's would misread its blocks.
static CAN_MEASURE: AtomicBool = AtomicBool::new(false);
static SLACK_IS_USED: AtomicBool = AtomicBool::new(false);
static LIBRARY: OnceBox<Library> = OnceBox::new();

/// A replacement allocator's library.
struct Library {
    span: Span,
    tls: Option<StaticTls>,
}

pub fn start() {
    let Some((owner, _)) = next::after_shim(MALLOC.name) else {
        return;
    };
    IS_GLIBC.store(glibc::code::is_main_library(owner), Relaxed);
    CAN_MEASURE.store(owner.find(USABLE_SIZE.name).is_some(), Relaxed);
    if Role::of(owner) == Role::Allocator {
        let _ = LIBRARY.set(Box::new(Library {
            span: modules::note(owner).span.clone(),
            tls: StaticTls::of(owner).ok().flatten(),
        }));
    }
    for function in [&MALLOC, &CALLOC, &REALLOC, &FREE, &USABLE_SIZE] {
        function.find();
    }
    modules::note(loader::shim());
}

/// Comes before each block is recorded. The first time, it tests the allocator and chooses the
/// table's granule. That is left until the program allocates, since `mcheck` must come first.
#[inline(always)]
pub fn examine_once() {
    #[cold]
    fn examine() {
        IS_EXAMINED.store(true, Relaxed);
        let test = || malloc::call_allocator(|| are_as_expected([1, 25]));
        let is_known = is_glibc() && kernel::keeping_errno(test);
        HAS_KNOWN_CHUNKS.store(is_known, Relaxed);
        if !is_known {
            Granule::ANY.choose();
        }
    }
    if !IS_EXAMINED.load(Relaxed) {
        examine();
    }
}

/// Allocates and frees a block of each size, and compares it with what is known of glibc's.
fn are_as_expected(sizes: impl IntoIterator<Item = usize>) -> bool {
    // SAFETY: the block is live until it is freed, and glibc has something just before it.
    sizes.into_iter().all(|size| unsafe {
        let block = MALLOC.call([size]);
        let is_right = block != 0
            && !malloc::is_hooked()
            && malloc::is_as_expected(block, size, USABLE_SIZE.call([block]), header(block));
        release(block);
        is_right
    })
}

/// Whether the hot path may sort freed blocks by their chunks' sizes, and hand them out again. It
/// must also never take a `link_map`, whose release the shim has to see.
pub fn suits_hot_path() -> bool {
    static SUITS: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    // These are the smallest sizes of each kind of chunk.
    let sizes = (WORD + 1..SMALL).step_by(malloc::ALIGNMENT);
    has_known_chunks()
        && link_map::known_size().is_some_and(|size| size >= SMALL)
        && SUITS.get_or_init(|| kernel::keeping_errno(|| are_as_expected(sizes)))
}

pub fn is_glibc() -> bool {
    IS_GLIBC.load(Relaxed)
}

/// Whether the allocator is glibc's, and its chunks are as [`malloc`] describes them.
pub fn has_known_chunks() -> bool {
    HAS_KNOWN_CHUNKS.load(Relaxed) && !malloc::is_hooked()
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
pub fn tls() -> Option<StaticTls> {
    LIBRARY.get()?.tls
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
    malloc::call_allocator(|| unsafe { FREE.call([block]) });
}

/// Of the block at `address`, for which `size` bytes were requested. It is never less than that.
///
/// # Safety
/// The block must be live.
#[inline]
pub unsafe fn usable_size(address: usize, size: usize) -> usize {
    let can_measure = CAN_MEASURE.load(Relaxed) && !(malloc::is_hooked() && !slack_is_used());
    match can_measure {
        // SAFETY: the caller's promise.
        true => unsafe { USABLE_SIZE.call([address]) }.max(size),
        false => size,
    }
}

/// For a check, during which a block that has a record is live.
pub fn recorded_usable_size(block: &super::table::Block) -> usize {
    // SAFETY: a record is removed before its block is freed.
    unsafe { usable_size(block.address, block.size) }
}

/// # Safety
/// `block` must be a live block of glibc's.
unsafe fn header(block: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { *((block - WORD) as *const usize) }
}

/// Whether the block is a mapping of its own, which is fresh when allocated and gone when freed.
///
/// # Safety
/// `block` must be live.
#[inline]
pub unsafe fn has_own_mapping(block: usize) -> bool {
    // SAFETY: the caller's promise.
    has_known_chunks() && malloc::own_mapping(block, unsafe { header(block) }).is_some()
}
