//! glibc's functions that look at the whole heap, which must take the slabs into account. Never runs
//! inside malloc.

use crate::allocator::{ALLOCATOR, pins, slabs};
use crate::glibc::next::Next;
use crate::lifecycle;
use crate::sys::kernel;
use crate::threads::thread::{self, Thread};
use std::ffi::c_int;

static MALLINFO: Next = Next::new(c"mallinfo");
static MALLINFO2: Next = Next::new(c"mallinfo2");
static TRIM: Next = Next::new(c"malloc_trim");

pub(super) static NEXT: &[&Next] = &[&MALLINFO, &MALLINFO2, &TRIM];

/// `struct mallinfo` and `mallinfo2`, which differ in the type of their fields.
#[repr(C)]
pub struct Info<T>([T; 10]);

/// What to add to each field: the slabs' bytes, in use and free, less the quarantine and the pins.
fn corrections() -> [isize; 10] {
    let cached: usize = thread::all().map(|thread| thread.cache.bytes()).sum();
    let in_slabs = slabs::bytes_handed_out().saturating_sub(cached);
    let (total, free) = (slabs::bytes_in_slabs(), slabs::idle_bytes());
    let held = thread::all().flat_map(|thread| thread.quarantine.queued());
    let held = held
        .chain(pins::all())
        .map(|block| ALLOCATOR.footprint(block));
    let (in_heaps, mapped) = held.fold((0, 0), |(a, b), (heap, mapped)| {
        (a + heap as isize, b + mapped as isize)
    });
    let (used, total) = (
        in_slabs as isize - in_heaps,
        total.max(in_slabs + free) as isize,
    );
    // arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost
    [
        total,
        0,
        0,
        0,
        -mapped,
        0,
        0,
        used,
        total - used,
        free as isize,
    ]
}

fn info<T: Copy>(next: &Next, add: impl Fn(T, isize) -> T) -> Info<T> {
    lifecycle::start();
    // SAFETY: it is the function of that name.
    let real: extern "C" fn() -> Info<T> = unsafe { std::mem::transmute(next.address()) };
    let (Info(fields), corrections) = (real(), kernel::keeping_errno(corrections));
    Info(std::array::from_fn(|index| {
        add(fields[index], corrections[index])
    }))
}

pub extern "C" fn mallinfo() -> Info<c_int> {
    info(&MALLINFO, |field: c_int, more| {
        field.wrapping_add(more as c_int)
    })
}

pub extern "C" fn mallinfo2() -> Info<usize> {
    info(&MALLINFO2, usize::saturating_add_signed)
}

pub extern "C" fn malloc_trim(pad: usize) -> c_int {
    lifecycle::start();
    let thread = Thread::current();
    thread
        .filter(|thread| thread.frees_at_once)
        .inspect(|thread| _ = thread.quarantine.empty());
    pins::release();
    let has_released = slabs::trim(thread.map(|thread| &thread.cache));
    // SAFETY: it takes any number.
    c_int::from(has_released) | unsafe { TRIM.call([pad]) } as c_int
}
