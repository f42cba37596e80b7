//! Learns who makes each mapping, and records the program's own. May run inside a replacement allocator's malloc.

use crate::events::watchers;
use crate::glibc::next::Next;
use crate::mappings::{self, Owner};
use crate::runtimes::system::mappings as own;
use crate::sys::arch::{Call, Caller};
use crate::sys::{Span, kernel, lock, pages};
use crate::threads::thread;
use crate::unwind::EntryPoint;
use crate::{allocator, lifecycle, runtimes};

static MMAP: Next = Next::new(c"mmap");
static MMAP64: Next = Next::new(c"mmap64");
static MUNMAP: Next = Next::new(c"munmap");
static MREMAP: Next = Next::new(c"mremap");
static SBRK: Next = Next::new(c"sbrk");
static BRK: Next = Next::new(c"brk");

pub(super) static NEXT: &[&Next] = &[&MMAP, &MMAP64, &MUNMAP, &MREMAP, &SBRK, &BRK];

const FAILED: usize = usize::MAX;

/// The pages that a call names. It is empty if the kernel would refuse them.
fn pages(start: usize, length: usize) -> Span {
    let end = start
        .checked_add(length)
        .filter(|&end| end as isize > 0 && length > 0);
    let span = end.map(|end| pages::around(start..end));
    span.filter(|span| span.start == start).unwrap_or(0..0)
}

/// `None` for the program.
fn owner(caller: Caller) -> Option<Owner> {
    match allocator::contains(caller.pc()) {
        true => Some(Owner::Allocator),
        false => runtimes::is_drivers_call(caller.pc()).then_some(Owner::Driver),
    }
}

fn may_record() -> bool {
    lifecycle::is_in_charge() && lock::may_record()
}

fn note_new(span: Span, is_fixed: bool, function: &'static EntryPoint, caller: Caller) {
    let owner = owner(caller);
    mappings::assign(span.clone(), owner);
    match owner {
        _ if !may_record() => {}
        None => own::mapped(span, is_fixed, || thread::capture(function, caller)),
        // A driver puts device memory inside a range that the program has reserved.
        Some(_) if is_fixed => {}
        Some(_) => own::unmapping(&span, None),
    }
}

pub unsafe extern "C" fn mmap(call: &Call) -> usize {
    static FUNCTION: EntryPoint = EntryPoint(c"mmap");
    lifecycle::start();
    let [_, length, _, flags, ..] = call.arguments;
    // SAFETY: the program's own call.
    let start = unsafe { MMAP.call(call.arguments) };
    if start != FAILED {
        let is_fixed = flags as i32 & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0;
        kernel::keeping_errno(|| {
            note_new(pages(start, length), is_fixed, &FUNCTION, call.caller())
        });
    }
    start
}

/// The records are dropped first, as afterwards the range may already be another thread's.
pub(super) fn before_unmapping(start: usize, length: usize, caller: Caller) {
    static FUNCTION: EntryPoint = EntryPoint(c"munmap");
    if may_record() {
        let call = watchers::Call::new(&FUNCTION, caller);
        kernel::keeping_errno(|| own::unmapping(&pages(start, length), Some(call)));
    }
}

pub extern "C" fn munmap(call: &mut Call) -> usize {
    let [start, length, ..] = call.arguments;
    before_unmapping(start, length, call.caller());
    mappings::assign(pages(start, length), None);
    MUNMAP.address()
}

pub unsafe extern "C" fn mremap(call: &Call) -> usize {
    static FUNCTION: EntryPoint = EntryPoint(c"mremap");
    lifecycle::start();
    let [from, old_length, length, flags, ..] = call.arguments;
    let keeps_old = old_length == 0 || flags as i32 & libc::MREMAP_DONTUNMAP != 0;
    let old = pages(from, if keeps_old { 0 } else { old_length });
    let cut = may_record().then(|| own::remapping(&old)).flatten();
    mappings::assign(old.clone(), None);
    // SAFETY: the program's own call.
    let start = unsafe { MREMAP.call(call.arguments) };
    let (new, caller) = (
        (start != FAILED).then(|| pages(start, length)),
        call.caller(),
    );
    kernel::keeping_errno(|| {
        mappings::assign(new.clone().unwrap_or(old), owner(caller));
        match (cut, new) {
            (Some(cut), new) => own::remapped(cut, new, || thread::capture(&FUNCTION, caller)),
            (None, Some(new)) => {
                note_new(
                    new,
                    flags as i32 & libc::MREMAP_FIXED != 0,
                    &FUNCTION,
                    caller,
                );
            }
            (None, None) => {}
        }
    });
    start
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
