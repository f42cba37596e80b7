//! Serves blocks from the next allocator, which is glibc's unless the program brings its own, and
//! finds out what may be assumed of that one. May run anywhere once started.

use super::quarantine::Outlet;
use super::slabs::{self, Slab, youth};
use crate::config;
use crate::glibc::next::{self, Next};
use crate::glibc::tls::StaticTls;
use crate::glibc::{self, loader, malloc};
use crate::sys::arch::as_loaded;
use crate::sys::{Span, WORD, kernel, pages, peek};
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

/// One of libc's functions for aligned blocks. They differ in which alignments they refuse.
#[derive(Clone, Copy)]
pub enum AlignedFn {
    AlignedAlloc(usize),
    Memalign(usize),
    Valloc,
    Pvalloc,
}

/// Each method means what the C function of its name does. Blocks are addresses, and zero is none.
pub struct Forwarding;

/// The next allocator.
pub const ALLOCATOR: Forwarding = Forwarding;

/// # Safety
/// The arguments must be valid for the function.
#[inline(always)]
unsafe fn call<const N: usize>(function: &Next, arguments: [usize; N]) -> usize {
    // SAFETY: the caller's promise.
    malloc::call_allocator(|| unsafe { function.call(arguments) })
}

impl Forwarding {
    #[inline(always)]
    pub fn malloc(&self, size: usize) -> usize {
        // SAFETY: takes any size.
        unsafe { call(&MALLOC, [size]) }
    }

    #[inline(always)]
    pub fn calloc(&self, count: usize, each: usize) -> usize {
        // SAFETY: takes any numbers.
        unsafe { call(&CALLOC, [count, each]) }
    }

    pub fn aligned(&self, function: AlignedFn, size: usize) -> usize {
        let (next, arguments) = match function {
            AlignedFn::AlignedAlloc(alignment) => (&ALIGNED_ALLOC, [alignment, size]),
            AlignedFn::Memalign(alignment) => (&MEMALIGN, [alignment, size]),
            AlignedFn::Valloc => (&VALLOC, [size, 0]),
            AlignedFn::Pvalloc => (&PVALLOC, [size, 0]),
        };
        // SAFETY: these take any numbers.
        unsafe { call(next, arguments) }
    }

    /// Returns the block and the status.
    pub fn posix_memalign(&self, alignment: usize, size: usize) -> (usize, i32) {
        let mut block = 0;
        // SAFETY: `block` has room for an address.
        let status =
            unsafe { call(&POSIX_MEMALIGN, [&raw mut block as usize, alignment, size]) } as i32;
        (if status == 0 { block } else { 0 }, status)
    }

    /// # Safety
    /// `block` must be live.
    #[inline(always)]
    pub unsafe fn realloc(&self, block: usize, size: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { call(&REALLOC, [block, size]) }
    }

    /// # Safety
    /// `block` must be live, or zero.
    #[inline(always)]
    pub unsafe fn free(&self, block: usize) {
        // SAFETY: the caller's promise.
        unsafe { call(&FREE, [block]) };
    }

    /// Of a block for which `requested` bytes were asked. It is never less than that.
    ///
    /// # Safety
    /// `block` must be live.
    #[inline]
    pub unsafe fn usable_size(&self, block: usize, requested: usize) -> usize {
        let can_measure = CAN_MEASURE.load(Relaxed) && (!malloc::is_hooked() || slack_is_used());
        match can_measure {
            // SAFETY: the caller's promise.
            true => unsafe { USABLE_SIZE.call([block]) }.max(requested),
            false => requested,
        }
    }

    /// Whether the block is a mapping of its own, which is fresh when allocated and gone when freed.
    ///
    /// # Safety
    /// `block` must be live.
    #[inline]
    pub unsafe fn has_own_mapping(&self, block: usize) -> bool {
        // SAFETY: the caller's promise.
        has_known_chunks() && malloc::own_mapping(block, unsafe { malloc::header(block) }).is_some()
    }

    /// False if the block is glibc's, and its header does not suit its size.
    ///
    /// # Safety
    /// `block` must be live.
    #[inline]
    pub unsafe fn is_sound(&self, block: Span) -> bool {
        // SAFETY: the caller's promise.
        !has_known_chunks()
            || unsafe {
                let slack =
                    malloc::usable_size(malloc::header(block.start)).wrapping_sub(block.len());
                slack <= 8 * WORD || self.has_own_mapping(block.start)
            }
    }

    /// What `mallinfo` counts for a block: among the heaps' bytes, and among those of mappings.
    pub fn footprint(&self, block: Span) -> (usize, usize) {
        if let Some((_, class)) = Slab::slot_at(block.start) {
            return (class.room() + WORD, 0);
        }
        // Its thread may be giving it back just now.
        let mut header = [0];
        let is_read = has_known_chunks() && peek::copy(block.start - WORD, &mut header).is_some();
        let header = is_read.then_some(header[0]);
        let mapping = header.and_then(|header| malloc::own_mapping(block.start, header));
        match (header, mapping) {
            (_, Some(mapping)) => (0, mapping.len()),
            (Some(header), None) => (malloc::usable_size(header) + WORD, 0),
            (None, None) => (0, 0),
        }
    }

    /// Whether the allocator itself is making the present call, which must not be recorded.
    #[inline(always)]
    pub fn is_calling_back(&self) -> bool {
        malloc::is_in_hook()
    }
}

impl Outlet for Forwarding {
    #[inline(always)]
    unsafe fn free(&self, block: usize) {
        match slabs::contains(block) {
            true => slabs::give_back_one(block),
            // SAFETY: the caller's promise.
            false => unsafe { Self::free(self, block) },
        }
    }

    unsafe fn empty(&self, block: Span) -> bool {
        // SAFETY: the caller's promise. glibc would unmap the block, so nothing can depend on
        // its content, and the pages inside it do not hold the header.
        unsafe {
            !slabs::contains(block.start)
                && self.has_own_mapping(block.start)
                && block.len() <= 64 << 20
                && kernel::limits(libc::RLIMIT_AS)[0] == usize::MAX
                && pages::advise(pages::inside(block), libc::MADV_DONTNEED)
        }
    }
}

static HAS_SLABS: AtomicBool = AtomicBool::new(false);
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
    let config = config::get();
    HAS_SLABS.store(is_known && may_have_slabs() && slabs::start(), Relaxed);
    if config.quarantine.is_some() || kernel::limits(libc::RLIMIT_AS)[0] < 1 << 30 {
        youth::end();
    }
    is_known
}

/// Allocates and frees a block of each size, and compares it with what is known of glibc's.
fn are_as_expected(sizes: impl IntoIterator<Item = usize>) -> bool {
    // SAFETY: the block is live until it is freed, and glibc has something just before it.
    sizes.into_iter().all(|size| unsafe {
        let block = ALLOCATOR.malloc(size);
        let is_right = block != 0
            // With memory tagging, the header cannot be read through the block's pointer.
            && as_loaded(block) == block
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

/// Whether nothing but a test of the allocator stands in the way of [`has_slabs`].
pub fn may_have_slabs() -> bool {
    let config = config::get();
    // A function that comes before the shim's may hand our blocks to glibc by another name.
    let is_hidden = [&MALLOC, &FREE, &REALLOC]
        .iter()
        .any(|it| next::before_shim(it.name).is_some());
    is_glibc() && !config.forwards_all && config.fill == 0 && !is_hidden
}

/// Whether the shim serves small blocks itself. It is settled before the first block is recorded.
#[inline(always)]
pub fn has_slabs() -> bool {
    HAS_SLABS.load(Relaxed)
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
