//! malloc and its kin. Runs inside malloc, of course.

use crate::allocator::{self, ALLOCATOR, AlignedFn, Allocator};
use crate::events::watchers::Call;
use crate::glibc::loader;
use crate::heap::host::{self, Content};
use crate::heap::{Family, Request, hot};
use crate::lifecycle::{self, operators};
use crate::sys::arch::{Caller, PAGE};
use crate::unwind::{self, EntryPoint};
use std::cell::Cell;

fn request(function: &'static EntryPoint, size: usize, caller: Caller) -> Request {
    lifecycle::start();
    Request {
        function,
        family: Family::Malloc,
        families_are_known: operators::are_all_seen(),
        size,
        caller,
    }
}

fn aligned(function: &'static EntryPoint, how: AlignedFn, size: usize, caller: Caller) -> usize {
    let request = request(function, size, caller);
    host::allocate(&request, Content::Recycled, &|| {
        ALLOCATOR.aligned(how, size)
    })
}

#[inline(always)]
fn plain(function: &'static EntryPoint, size: usize, caller: Caller) -> usize {
    #[inline(never)]
    fn slowest(size: usize, caller: Caller, function: &'static EntryPoint) -> usize {
        let request = request(function, size, caller);
        host::allocate(&request, Content::Recycled, &|| ALLOCATOR.malloc(size))
    }
    #[inline(never)]
    fn general(size: usize, caller: Caller, function: &'static EntryPoint) -> usize {
        hot::allocate::<true>(function, Family::Malloc, size, caller)
            .unwrap_or_else(|| slowest(size, caller, function))
    }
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
        let size = count.saturating_mul(each);
        if let Some(block) = hot::allocate::<true>(&ENTRY_POINT, Family::Malloc, size, caller) {
            return block;
        }
        let request = request(&ENTRY_POINT, size, caller);
        host::allocate(&request, Content::Zeroed, &|| ALLOCATOR.calloc(count, each))
    }
    if loader::contains(caller.pc()) {
        super::dl::loader_is_allocating(caller);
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
unsafe fn resize(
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
            resized.unwrap_or_else(|| host::resize(&request(function, size, caller), block))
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

pub unsafe extern "C" fn free(block: usize, caller: Caller) {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"free");
    #[inline(never)]
    unsafe fn general(block: usize, caller: Caller) {
        // A `link_map` is too large for the plain hot path.
        if loader::contains(caller.pc()) {
            unwind::loader_frees(block);
        }
        let call = Call::new(&ENTRY_POINT, caller);
        // SAFETY: the program's own call.
        unsafe {
            if hot::release::<true>(call, block, Family::Malloc, None).is_none() {
                host::release(&request(&ENTRY_POINT, 0, caller), block, None);
            }
        }
    }
    // SAFETY: the program's own call.
    unsafe {
        if block != 0
            && hot::release::<false>(Call::new(&ENTRY_POINT, caller), block, Family::Malloc, None)
                .is_none()
        {
            general(block, caller);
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
    // SAFETY: the program's own call, with its own place for the result.
    host::allocate(
        &request(&ENTRY_POINT, size, caller),
        Content::Recycled,
        &|| unsafe {
            status.set(ALLOCATOR.posix_memalign(result, alignment, size));
            if status.get() == 0 { *result } else { 0 }
        },
    );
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
    let whole_pages = size.checked_next_multiple_of(PAGE).unwrap_or(size);
    let request = request(&ENTRY_POINT, whole_pages, caller);
    host::allocate(&request, Content::Recycled, &|| {
        ALLOCATOR.aligned(AlignedFn::Pvalloc, size)
    })
}

pub unsafe extern "C" fn malloc_usable_size(block: usize) -> usize {
    // SAFETY: the program's own call.
    unsafe { allocator::measure_for_program(block) }
}
