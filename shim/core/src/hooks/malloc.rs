//! malloc and its kin. Runs inside malloc, of course.

use crate::allocator::{self, ALLOCATOR, AlignedFn};
use crate::events::watchers::Call;
use crate::glibc::loader;
use crate::glibc::next::Next;
use crate::heap::host::{self, Source};
use crate::heap::{Family, Request, hot, records};
use crate::lifecycle::{self, operators};
use crate::sys::WORD;
use crate::sys::arch::{Caller, page_size};
use crate::unwind::{self, EntryPoint};
use std::cell::Cell;

fn request(function: &'static EntryPoint, size: usize, caller: Caller) -> Request {
    lifecycle::start();
    Request {
        function,
        family: Family::Malloc,
        families_are_known: operators::are_all_seen(),
        is_common: false,
        size,
        caller,
    }
}

fn common_request(function: &'static EntryPoint, size: usize, caller: Caller) -> Request {
    Request {
        is_common: true,
        ..request(function, size, caller)
    }
}

fn aligned(function: &'static EntryPoint, how: AlignedFn, size: usize, caller: Caller) -> usize {
    let source = Source {
        alignment: match how {
            AlignedFn::AlignedAlloc(alignment) | AlignedFn::Memalign(alignment) => alignment,
            AlignedFn::Valloc | AlignedFn::Pvalloc => page_size(),
        },
        is_zeroed: false,
        allocate: &|size| ALLOCATOR.aligned(how, size),
    };
    host::allocate(&request(function, size, caller), &source)
}

/// malloc without its quickest path, which no call in a Python process can take.
#[inline(never)]
pub(super) fn general(size: usize, caller: Caller, function: &'static EntryPoint) -> usize {
    #[inline(never)]
    fn slowest(size: usize, caller: Caller, function: &'static EntryPoint) -> usize {
        host::allocate(&common_request(function, size, caller), &Source::MALLOC)
    }
    hot::allocate::<true>(function, Family::Malloc, size, caller)
        .unwrap_or_else(|| slowest(size, caller, function))
}

#[inline(always)]
fn plain(function: &'static EntryPoint, size: usize, caller: Caller) -> usize {
    hot::allocate::<false>(function, Family::Malloc, size, caller)
        .unwrap_or_else(|| general(size, caller, function))
}

static MALLOC: EntryPoint = EntryPoint(c"malloc");

pub extern "C" fn malloc(size: usize, caller: Caller) -> usize {
    plain(&MALLOC, size, caller)
}

pub extern "C" fn calloc(count: usize, each: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"calloc");
    #[inline(never)]
    fn general(count: usize, each: usize, caller: Caller) -> usize {
        hot::allocate::<true>(
            &ENTRY_POINT,
            Family::Malloc,
            count.saturating_mul(each),
            caller,
        )
        .unwrap_or_else(|| slowest(count, each, caller))
    }
    #[inline(never)]
    fn slowest(count: usize, each: usize, caller: Caller) -> usize {
        let size = count.saturating_mul(each);
        let source = Source {
            alignment: 1,
            is_zeroed: true,
            allocate: &|padded| match padded == size {
                true => ALLOCATOR.calloc(count, each),
                false => ALLOCATOR.calloc(1, padded),
            },
        };
        host::allocate(&request(&ENTRY_POINT, size, caller), &source)
    }
    if loader::contains(caller.pc()) {
        super::dl::loader_is_allocating(caller);
        return slowest(count, each, caller);
    }
    let block = hot::allocate::<false>(
        &ENTRY_POINT,
        Family::Malloc,
        count.saturating_mul(each),
        caller,
    );
    block.unwrap_or_else(|| general(count, each, caller))
}

#[inline(always)]
pub(super) unsafe fn resize(
    function: &'static EntryPoint,
    block: usize,
    size: usize,
    caller: Caller,
) -> usize {
    #[inline(never)]
    unsafe fn general(
        block: usize,
        size: usize,
        caller: Caller,
        function: &'static EntryPoint,
    ) -> usize {
        // SAFETY: the program is resizing the block.
        unsafe {
            let resized = hot::resize::<true>(function, block, size, caller);
            resized.unwrap_or_else(|| host::resize(&common_request(function, size, caller), block))
        }
    }
    if block == 0 {
        return plain(function, size, caller);
    }
    // SAFETY: the program is resizing the block.
    unsafe {
        let resized = hot::resize::<false>(function, block, size, caller);
        resized.unwrap_or_else(|| general(block, size, caller, function))
    }
}

pub unsafe extern "C" fn realloc(block: usize, size: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"realloc");
    if block == 0 {
        // Memcheck shows this as `malloc`, and suppressions name it so.
        return plain(&MALLOC, size, caller);
    }
    // SAFETY: the program's own call.
    unsafe { resize(&ENTRY_POINT, block, size, caller) }
}

pub unsafe extern "C" fn reallocarray(
    block: usize,
    count: usize,
    each: usize,
    caller: Caller,
) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"reallocarray");
    // No allocator can grant the size that stands for an overflow.
    let size = count.saturating_mul(each);
    // SAFETY: the program's own call.
    let resized = unsafe { resize(&ENTRY_POINT, block, size, caller) };
    // Not every `realloc` says why it refuses.
    if count.checked_mul(each).is_none() {
        crate::sys::kernel::set_errno(libc::ENOMEM);
    }
    resized
}

pub(super) static FREE: EntryPoint = EntryPoint(c"free");

pub unsafe extern "C" fn free(block: usize, caller: Caller) {
    #[inline(never)]
    unsafe fn general(block: usize, caller: Caller) {
        // A `link_map` is never in a slab.
        if loader::contains(caller.pc()) {
            unwind::loader_frees(block);
        }
        let call = Call::new(&FREE, caller);
        // SAFETY: the program's own call.
        unsafe {
            if hot::release::<true>(call, block, Family::Malloc, None).is_none() {
                host::release(&request(&FREE, 0, caller), block, None);
            }
        }
    }
    // SAFETY: the program's own call.
    unsafe {
        if block != 0
            && hot::release::<false>(Call::new(&FREE, caller), block, Family::Malloc, None)
                .is_none()
        {
            general(block, caller);
        }
    }
}

/// A wrapper around `free` may call this, and its call must then go to glibc.
pub unsafe extern "C" fn libc_free(block: usize, caller: Caller) {
    static NEXT: Next = Next::new(c"__libc_free");
    // SAFETY: the program's own call.
    unsafe {
        match allocator::has_slabs() {
            true => free(block, caller),
            false => _ = NEXT.call([block]),
        }
    }
}

/// As [`libc_free`].
pub unsafe extern "C" fn libc_realloc(block: usize, size: usize, caller: Caller) -> usize {
    static NEXT: Next = Next::new(c"__libc_realloc");
    // SAFETY: the program's own call.
    unsafe {
        match allocator::has_slabs() {
            true => realloc(block, size, caller),
            false => NEXT.call([block, size]),
        }
    }
}

pub unsafe extern "C" fn posix_memalign(
    result: *mut usize,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> i32 {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"posix_memalign");
    let status = Cell::new(0);
    let source = Source {
        // A bad alignment is left for the next allocator to refuse.
        alignment: if alignment.is_multiple_of(WORD) {
            alignment
        } else {
            0
        },
        is_zeroed: false,
        allocate: &|size| {
            let (block, outcome) = ALLOCATOR.posix_memalign(alignment, size);
            status.set(outcome);
            block
        },
    };
    let block = host::allocate(&request(&ENTRY_POINT, size, caller), &source);
    if status.get() == 0 {
        // SAFETY: the program's own place for the result.
        unsafe { *result = block };
    }
    status.get()
}

pub extern "C" fn aligned_alloc(alignment: usize, size: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"aligned_alloc");
    aligned(
        &ENTRY_POINT,
        AlignedFn::AlignedAlloc(alignment),
        size,
        caller,
    )
}

pub extern "C" fn memalign(alignment: usize, size: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"memalign");
    aligned(&ENTRY_POINT, AlignedFn::Memalign(alignment), size, caller)
}

pub extern "C" fn valloc(size: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"valloc");
    aligned(&ENTRY_POINT, AlignedFn::Valloc, size, caller)
}

pub extern "C" fn pvalloc(size: usize, caller: Caller) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"pvalloc");
    let whole_pages = size.checked_next_multiple_of(page_size()).unwrap_or(size);
    aligned(&ENTRY_POINT, AlignedFn::Pvalloc, whole_pages, caller)
}

pub unsafe extern "C" fn malloc_usable_size(block: usize) -> usize {
    // SAFETY: the program's own call.
    unsafe { records::open_slack(block) }
}
