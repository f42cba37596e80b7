//! Serves blocks from the next allocator, which is glibc's unless the program brings its own, and
//! finds out what may be assumed of that one. May run anywhere once started.

use super::bins::SMALL;
use super::interface::{AlignedFn, Allocator};
use crate::glibc::next::{self, Next};
use crate::glibc::tls::StaticTls;
use crate::glibc::{self, link_map, loader, malloc};
use crate::sys::{Span, WORD, kernel};
use crate::unwind::modules::{self, Role};
use once_cell::race::OnceBox;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static MALLOC: Next = Next::new(c"malloc");
static CALLOC: Next = Next::new(c"calloc");
static REALLOC: Next = Next::new(c"realloc");
static FREE: Next = Next::new(c"free");
static USABLE_SIZE: Next = Next::new(c"malloc_usable_size");
static POSIX_MEMALIGN: Next = Next::new(c"posix_memalign");
static ALIGNED_ALLOC: Next = Next::new(c"aligned_alloc");
static MEMALIGN: Next = Next::new(c"memalign");
static VALLOC: Next = Next::new(c"valloc");
static PVALLOC: Next = Next::new(c"pvalloc");
static REALLOCARRAY: Next = Next::new(c"reallocarray");

/// Every function of the allocator that the shim exports too.
pub static FUNCTIONS: &[&Next] = &[
    &MALLOC,
    &CALLOC,
    &REALLOC,
    &FREE,
    &USABLE_SIZE,
    &POSIX_MEMALIGN,
    &ALIGNED_ALLOC,
    &MEMALIGN,
    &VALLOC,
    &PVALLOC,
    &REALLOCARRAY,
];

pub struct Forwarding;

/// The allocator that serves the program.
pub const ALLOCATOR: Forwarding = Forwarding;

/// # Safety
/// The arguments must be valid for the function.
#[inline(always)]
unsafe fn call<const N: usize>(function: &Next, arguments: [usize; N]) -> usize {
    // SAFETY: the caller's promise.
    malloc::call_allocator(|| unsafe { function.call(arguments) })
}

impl Allocator for Forwarding {
    #[inline(always)]
    fn malloc(&self, size: usize) -> usize {
        // SAFETY: takes any size.
        unsafe { call(&MALLOC, [size]) }
    }

    #[inline(always)]
    fn calloc(&self, count: usize, each: usize) -> usize {
        // SAFETY: takes any numbers.
        unsafe { call(&CALLOC, [count, each]) }
    }

    fn aligned(&self, function: AlignedFn, size: usize) -> usize {
        let (next, arguments) = match function {
            AlignedFn::AlignedAlloc(alignment) => (&ALIGNED_ALLOC, [alignment, size]),
            AlignedFn::Memalign(alignment) => (&MEMALIGN, [alignment, size]),
            AlignedFn::Valloc => (&VALLOC, [size, 0]),
            AlignedFn::Pvalloc => (&PVALLOC, [size, 0]),
        };
        // SAFETY: these take any numbers.
        unsafe { call(next, arguments) }
    }

    unsafe fn posix_memalign(&self, result: *mut usize, alignment: usize, size: usize) -> i32 {
        // SAFETY: the caller's promise.
        unsafe { call(&POSIX_MEMALIGN, [result as usize, alignment, size]) as i32 }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: usize, size: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { call(&REALLOC, [block, size]) }
    }

    #[inline(always)]
    unsafe fn free(&self, block: usize) {
        // SAFETY: the caller's promise.
        unsafe { call(&FREE, [block]) };
    }

    #[inline]
    unsafe fn usable_size(&self, block: usize, requested: usize) -> usize {
        let can_measure = CAN_MEASURE.load(Relaxed) && (!malloc::is_hooked() || slack_is_used());
        match can_measure {
            // SAFETY: the caller's promise.
            true => unsafe { USABLE_SIZE.call([block]) }.max(requested),
            false => requested,
        }
    }

    #[inline]
    unsafe fn has_own_mapping(&self, block: usize) -> bool {
        // SAFETY: the caller's promise.
        has_known_chunks() && malloc::own_mapping(block, unsafe { malloc::header(block) }).is_some()
    }

    #[inline(always)]
    fn is_calling_back(&self) -> bool {
        malloc::is_in_hook()
    }
}

static IS_GLIBC: AtomicBool = AtomicBool::new(false);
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

/// Tests the allocator, and returns [`has_known_chunks`]. That is left until the program first
/// allocates, since `mcheck` must be switched on before any block exists.
pub fn examine() -> bool {
    let is_known = is_glibc() && kernel::keeping_errno(|| are_as_expected([1, 25]));
    HAS_KNOWN_CHUNKS.store(is_known, Relaxed);
    is_known
}

/// Allocates and frees a block of each size, and compares it with what is known of glibc's.
fn are_as_expected(sizes: impl IntoIterator<Item = usize>) -> bool {
    // SAFETY: the block is live until it is freed, and glibc has something just before it.
    sizes.into_iter().all(|size| unsafe {
        let block = ALLOCATOR.malloc(size);
        let is_right = block != 0
            && !malloc::is_hooked()
            && malloc::is_as_expected(
                block,
                size,
                USABLE_SIZE.call([block]),
                malloc::header(block),
            );
        ALLOCATOR.free(block);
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

/// The program's own call to `malloc_usable_size`. That shows that the function works, as it does
/// under an allocator that only passes calls on.
///
/// # Safety
/// `block` must be live, or zero.
pub unsafe fn measure_for_program(block: usize) -> usize {
    if !CAN_MEASURE.load(Relaxed) {
        CAN_MEASURE.store(true, Relaxed);
    }
    note_use_of_slack();
    // SAFETY: the caller's promise.
    unsafe { USABLE_SIZE.call([block]) }
}

pub fn slack_is_used() -> bool {
    SLACK_IS_USED.load(Relaxed)
}
