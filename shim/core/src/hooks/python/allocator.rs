//! Serves Python's small objects in place of pymalloc, whose arenas would hide them. The hooks run
//! with the GIL, wherever Python allocates.
//!
//! Larger requests go on to pymalloc, which hands them to malloc. So those keep the stack that they
//! have with `--python=off`, and suppressions for them still match.

use crate::call_or_defer;
use crate::events::watchers::Call;
use crate::heap::slot::Place;
use crate::heap::{Family, hot, records};
use crate::hooks::malloc;
use crate::python::interpreter::{self, Function};
use crate::python::{OBJECT_MALLOC, OBJECT_REALLOC};
use crate::sys::arch::{Caller, Outcome};
use crate::sys::peek;
use once_cell::race::OnceBox;

/// pymalloc's own limit.
const LARGEST_SMALL: usize = 512;
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [usize; 2] = [1, 2];
const RAW_DOMAIN: usize = 0;

/// `PyMemAllocatorEx`.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
#[repr(C)]
struct Allocator {
    context: usize,
    malloc: usize,
    calloc: usize,
    realloc: usize,
    free: usize,
}

static PYMALLOC: OnceBox<Allocator> = OnceBox::new();

impl Allocator {
    fn of(domain: usize) -> Self {
        let mut found = Self::default();
        // SAFETY: the function fills in the structure, and may be called at any time.
        Function::named(c"PyMem_GetAllocator")
            .map(|get| unsafe { get.call([domain, (&raw mut found).addr()]) });
        found
    }

    fn ours() -> Self {
        Self {
            context: 0,
            malloc: malloc_stub as *const () as usize,
            calloc: calloc_stub as *const () as usize,
            realloc: realloc_stub as *const () as usize,
            free: free_stub as *const () as usize,
        }
    }

    fn install(&self, domain: usize) {
        // SAFETY: the function copies the structure, and our hooks pass on every block that is not
        // their own.
        Function::named(c"PyMem_SetAllocator")
            .map(|set| unsafe { set.call([domain, std::ptr::from_ref(self).addr()]) });
    }
}

pub fn start() {
    let [first, second] = DOMAINS.map(Allocator::of);
    if first == second && first.context == 0 && first != Allocator::of(RAW_DOMAIN) {
        let _ = PYMALLOC.set(Box::new(first));
        DOMAINS
            .into_iter()
            .for_each(|domain| Allocator::ours().install(domain));
    }
}

/// `PYTHONMALLOC` and `-X dev` make the interpreter drop our hooks as it starts. This comes just
/// after that, and before anything else can have wrapped them.
pub fn restore() {
    for domain in DOMAINS {
        let (chosen, raw) = (Allocator::of(domain), Allocator::of(RAW_DOMAIN));
        if chosen == Allocator::ours() {
            continue;
        }
        // The debug hooks keep the allocator that they wrap in their context, after one word.
        let inner =
            |outer: Allocator| (outer.context != 0).then(|| outer.context + size_of::<usize>());
        let innermost_malloc = |outer: Allocator| {
            let wrapped = inner(outer).and_then(peek::value::<[usize; 2]>);
            wrapped.map_or(outer.malloc, |[_, malloc]| malloc)
        };
        let malloc = innermost_malloc(chosen);
        // A program that embeds Python may start it again, and would then free our blocks without us.
        let may_replace =
            PYMALLOC.get().is_some_and(|it| it.malloc == malloc) && interpreter::is_the_program();
        match inner(chosen) {
            _ if malloc == innermost_malloc(raw) => {}
            _ if !may_replace => interpreter::note_other_allocator(),
            // SAFETY: pymalloc's functions lie there, and the interpreter has only one thread yet.
            Some(place) => unsafe { (place as *mut Allocator).write(Allocator::ours()) },
            None => Allocator::ours().install(domain),
        }
    }
}

#[inline(always)]
fn done(result: usize) -> Outcome {
    Outcome {
        result,
        defer_to: 0,
    }
}

#[inline(always)]
fn defer(function: impl Fn(&Allocator) -> usize) -> Outcome {
    Outcome {
        result: 0,
        defer_to: PYMALLOC.get().map_or(0, function),
    }
}

#[inline(always)]
fn allocate_small(size: usize, caller: Caller) -> usize {
    hot::allocate_object(size, caller)
        .unwrap_or_else(|| malloc::general(size, caller, &OBJECT_MALLOC))
}

extern "C" fn allocate(_: usize, size: usize, _: usize, caller: Caller) -> Outcome {
    match size {
        ..=LARGEST_SMALL => done(allocate_small(size.max(1), caller)),
        _ => defer(|pymalloc| pymalloc.malloc),
    }
}

extern "C" fn allocate_zeroed(_: usize, count: usize, each: usize, caller: Caller) -> Outcome {
    let size @ ..=LARGEST_SMALL = count.saturating_mul(each) else {
        return defer(|pymalloc| pymalloc.calloc);
    };
    let block = allocate_small(size.max(1), caller);
    if block != 0 {
        // SAFETY: the block is new, and that large. `MALLOC_PERTURB_` may have filled it.
        unsafe { (block as *mut u8).write_bytes(0, size) };
    }
    done(block)
}

unsafe extern "C" fn resize(_: usize, block: usize, size: usize, caller: Caller) -> Outcome {
    let (old, pymalloc) = (
        records::find(block),
        PYMALLOC.get().copied().unwrap_or_default(),
    );
    // SAFETY: the program is resizing the block, and both have room for what is copied.
    unsafe {
        let moved = match (old.map(|old| old.size), size) {
            (None, ..=LARGEST_SMALL) if block == 0 => return allocate(0, size, 0, caller),
            (Some(..=LARGEST_SMALL), ..=LARGEST_SMALL) => {
                return done(malloc::resize(&OBJECT_REALLOC, block, size.max(1), caller));
            }
            (Some(..=LARGEST_SMALL), _) => Function(pymalloc.malloc).call([0, size]),
            (Some(_), ..=LARGEST_SMALL) => malloc::general(size.max(1), caller, &OBJECT_REALLOC),
            _ => return defer(|pymalloc| pymalloc.realloc),
        };
        if let Some(old) = old.filter(|_| moved != 0) {
            (moved as *mut u8).copy_from_nonoverlapping(block as *const u8, old.size.min(size));
            match old.size {
                ..=LARGEST_SMALL => malloc::free(block, caller),
                _ => _ = Function(pymalloc.free).call([0, block]),
            }
        }
        done(moved)
    }
}

unsafe extern "C" fn release(_: usize, block: usize, _: usize, caller: Caller) -> Outcome {
    #[inline(never)]
    unsafe fn general(block: usize, caller: Caller) -> Outcome {
        // pymalloc counts the blocks that it has passed on to malloc.
        if records::find(block).is_none_or(|block| block.size > LARGEST_SMALL) {
            return defer(|pymalloc| pymalloc.free);
        }
        // SAFETY: the program's own call.
        unsafe { malloc::free(block, caller) };
        done(0)
    }
    let (call, is_small) = (Call::new(&malloc::FREE, caller), |it: &Place| {
        it.size() <= LARGEST_SMALL
    });
    // SAFETY: the program's own call.
    unsafe {
        let released = hot::release_if::<false>(call, block, Family::Malloc, is_small);
        released.map_or_else(|| general(block, caller), |()| done(0))
    }
}

#[unsafe(naked)]
extern "C" fn malloc_stub() {
    call_or_defer!(allocate)
}

#[unsafe(naked)]
extern "C" fn calloc_stub() {
    call_or_defer!(allocate_zeroed)
}

#[unsafe(naked)]
extern "C" fn realloc_stub() {
    call_or_defer!(resize)
}

#[unsafe(naked)]
extern "C" fn free_stub() {
    call_or_defer!(release)
}
