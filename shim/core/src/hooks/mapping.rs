//! Learns who makes each mapping. May run inside a replacement allocator's malloc.

use crate::glibc::next::Next;
use crate::mappings::{self, Owner};
use crate::sys::arch::{Call, Caller, PAGE};
use crate::sys::kernel;
use crate::{allocator, lifecycle, runtimes};

static MMAP: Next = Next::new(c"mmap");
static MMAP64: Next = Next::new(c"mmap64");
static MUNMAP: Next = Next::new(c"munmap");
static SBRK: Next = Next::new(c"sbrk");
static BRK: Next = Next::new(c"brk");

pub(super) static NEXT: &[&Next] = &[&MMAP, &MMAP64, &MUNMAP, &SBRK, &BRK];

fn pages(start: usize, length: usize) -> crate::sys::Span {
    start..start.saturating_add(length.checked_next_multiple_of(PAGE).unwrap_or(0))
}

pub unsafe extern "C" fn mmap(call: &Call) -> usize {
    lifecycle::start();
    // SAFETY: the program's own call.
    let start = unsafe { MMAP.call(call.arguments) };
    if start != libc::MAP_FAILED as usize {
        let caller = call.caller().pc();
        let owner = match allocator::contains(caller) {
            true => Some(Owner::Allocator),
            false => runtimes::is_drivers_call(caller).then_some(Owner::Driver),
        };
        mappings::assign(pages(start, call.arguments[1]), owner);
    }
    start
}

/// The owner is dropped first, as afterwards the range may already be another thread's.
pub extern "C" fn munmap(call: &mut Call) -> usize {
    mappings::assign(pages(call.arguments[0], call.arguments[1]), None);
    MUNMAP.address()
}

/// glibc's malloc moves the break without coming through here.
unsafe fn move_break(next: &Next, argument: usize, caller: Caller) -> usize {
    lifecycle::start();
    let before = kernel::program_break();
    // SAFETY: the program's own call.
    let result = unsafe { next.call([argument]) };
    let after = kernel::program_break();
    let is_programs = after > before && !allocator::contains(caller.pc());
    mappings::assign(
        before.min(after)..before.max(after),
        is_programs.then_some(Owner::Program),
    );
    result
}

pub unsafe extern "C" fn sbrk(increment: usize, caller: Caller) -> usize {
    // SAFETY: the program's own call.
    unsafe { move_break(&SBRK, increment, caller) }
}

pub unsafe extern "C" fn brk(end: usize, caller: Caller) -> usize {
    // SAFETY: the program's own call.
    unsafe { move_break(&BRK, end, caller) }
}
