//! malloc and its kin. Runs inside malloc, of course.

use crate::lifecycle;
use crate::sys::arch::{Caller, PAGE, export_with_caller};
use crate::sys::loader;
use crate::sys::next::Next;
use crate::track::allocator::{self, CALLOC, FREE, MALLOC, REALLOC, USABLE_SIZE};
use crate::track::host::{self, Content, Request};
use crate::track::hot;
use crate::track::table::Family;
use crate::track::watch::Call;
use crate::unwind::{self, Function};
use std::cell::Cell;

pub static POSIX_MEMALIGN: Next = Next::new(c"posix_memalign");
static ALIGNED_ALLOC: Next = Next::new(c"aligned_alloc");
static MEMALIGN: Next = Next::new(c"memalign");
static VALLOC: Next = Next::new(c"valloc");
static PVALLOC: Next = Next::new(c"pvalloc");
static REALLOCARRAY: Next = Next::new(c"reallocarray");

pub static NEXT: &[&Next] = &[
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

export_with_caller!("malloc", 1, malloc);
export_with_caller!("calloc", 2, calloc);
export_with_caller!("realloc", 2, realloc);
export_with_caller!("reallocarray", 3, reallocarray);
export_with_caller!("free", 1, free);
export_with_caller!("posix_memalign", 3, posix_memalign);
export_with_caller!("aligned_alloc", 2, aligned_alloc);
export_with_caller!("memalign", 2, memalign);
export_with_caller!("valloc", 1, valloc);
export_with_caller!("pvalloc", 1, pvalloc);

fn request(function: &'static Function, size: usize, caller: Caller) -> Request {
    lifecycle::start();
    Request {
        function,
        family: Family::Malloc,
        size,
        caller,
    }
}

/// Serves a call by passing its own arguments on to the next allocator.
#[inline(never)]
fn forward(
    function: &'static Function,
    size: usize,
    caller: Caller,
    next: &Next,
    arguments: [usize; 2],
) -> usize {
    // SAFETY: these functions take any numbers.
    host::allocate(
        &request(function, size, caller),
        Content::Recycled,
        &|| unsafe { next.call(arguments) },
    )
}

#[inline(always)]
fn plain(function: &'static Function, size: usize, caller: Caller) -> usize {
    #[inline(never)]
    fn general(size: usize, caller: Caller, function: &'static Function) -> usize {
        hot::allocate::<true>(function, Family::Malloc, size, caller)
            .unwrap_or_else(|| forward(function, size, caller, &MALLOC, [size, 0]))
    }
    hot::allocate::<false>(function, Family::Malloc, size, caller)
        .unwrap_or_else(|| general(size, caller, function))
}

static MALLOC_FRAME: Function = Function(c"malloc");

extern "C" fn malloc(size: usize, caller: Caller) -> usize {
    plain(&MALLOC_FRAME, size, caller)
}

extern "C" fn calloc(count: usize, each: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"calloc");
    #[inline(never)]
    fn general(count: usize, each: usize, caller: Caller) -> usize {
        let size = count.saturating_mul(each);
        if let Some(block) = hot::allocate::<true>(&FUNCTION, Family::Malloc, size, caller) {
            return block;
        }
        let request = request(&FUNCTION, size, caller);
        // SAFETY: calloc takes any numbers.
        host::allocate(&request, Content::Zeroed, &|| unsafe {
            CALLOC.call([count, each])
        })
    }
    if loader::contains(caller.pc()) {
        super::dl::loader_is_allocating(caller);
    }
    let block = hot::allocate::<false>(
        &FUNCTION,
        Family::Malloc,
        count.saturating_mul(each),
        caller,
    );
    block.unwrap_or_else(|| general(count, each, caller))
}

#[inline(always)]
unsafe fn resize(function: &'static Function, block: usize, size: usize, caller: Caller) -> usize {
    #[inline(never)]
    unsafe fn general(
        block: usize,
        size: usize,
        caller: Caller,
        function: &'static Function,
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

unsafe extern "C" fn realloc(block: usize, size: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"realloc");
    if block == 0 {
        // Memcheck shows this as `malloc`, and suppressions name it so.
        return plain(&MALLOC_FRAME, size, caller);
    }
    // SAFETY: the program's own call.
    unsafe { resize(&FUNCTION, block, size, caller) }
}

unsafe extern "C" fn reallocarray(
    block: usize,
    count: usize,
    each: usize,
    caller: Caller,
) -> usize {
    static FUNCTION: Function = Function(c"reallocarray");
    // No allocator can grant the size that stands for an overflow.
    let size = count.saturating_mul(each);
    // SAFETY: the program's own call.
    let resized = unsafe { resize(&FUNCTION, block, size, caller) };
    // Not every `realloc` says why it refuses.
    if count.checked_mul(each).is_none() {
        crate::sys::kernel::set_errno(libc::ENOMEM);
    }
    resized
}

unsafe extern "C" fn free(block: usize, caller: Caller) {
    static FUNCTION: Function = Function(c"free");
    #[inline(never)]
    unsafe fn general(block: usize, caller: Caller) {
        // A `link_map` is too large for the plain hot path.
        if loader::contains(caller.pc()) {
            unwind::loader_frees(block);
        }
        let call = Call::new(&FUNCTION, caller);
        // SAFETY: the program's own call.
        unsafe {
            if hot::release::<true>(call, block, Family::Malloc, None).is_none() {
                host::release(&request(&FUNCTION, 0, caller), block, None);
            }
        }
    }
    // SAFETY: the program's own call.
    unsafe {
        if block != 0
            && hot::release::<false>(Call::new(&FUNCTION, caller), block, Family::Malloc, None)
                .is_none()
        {
            general(block, caller);
        }
    }
}

unsafe extern "C" fn posix_memalign(
    result: *mut usize,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> i32 {
    static FUNCTION: Function = Function(c"posix_memalign");
    let status = Cell::new(0);
    // SAFETY: the program's own call, with its own place for the result.
    host::allocate(
        &request(&FUNCTION, size, caller),
        Content::Recycled,
        &|| unsafe {
            status.set(POSIX_MEMALIGN.call([result as usize, alignment, size]) as i32);
            if status.get() == 0 { *result } else { 0 }
        },
    );
    status.get()
}

extern "C" fn aligned_alloc(alignment: usize, size: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"aligned_alloc");
    forward(&FUNCTION, size, caller, &ALIGNED_ALLOC, [alignment, size])
}

extern "C" fn memalign(alignment: usize, size: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"memalign");
    forward(&FUNCTION, size, caller, &MEMALIGN, [alignment, size])
}

extern "C" fn valloc(size: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"valloc");
    forward(&FUNCTION, size, caller, &VALLOC, [size, 0])
}

extern "C" fn pvalloc(size: usize, caller: Caller) -> usize {
    static FUNCTION: Function = Function(c"pvalloc");
    let whole_pages = size.checked_next_multiple_of(PAGE).unwrap_or(size);
    forward(&FUNCTION, whole_pages, caller, &PVALLOC, [size, 0])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: usize) -> usize {
    allocator::note_measuring();
    // SAFETY: the program's own call.
    unsafe { USABLE_SIZE.call([block]) }
}
