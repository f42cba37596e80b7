//! Reads that may fault, and quick clearing. May run anywhere.

use super::features::unsigned;
use crate::sys::WORD;
use std::arch::{asm, naked_asm};

/// The offsets in [`copy_words`] of its load and of its way out.
pub(in crate::sys::arch) const COPY_LOAD: usize = 12;
pub(in crate::sys::arch) const COPY_RETURN: usize = 32;

/// Copies up to `count` words, and returns how many came before the first that faulted.
///
/// # Safety
/// `to` must have room. Unless the source is readable, the handlers of `SIGSEGV` and `SIGBUS`
/// must call `recover_from_copy`.
#[unsafe(naked)]
pub unsafe extern "C" fn copy_words(to: *mut usize, from: usize, count: usize) -> usize {
    naked_asm!(
        "1: bti c",
        "mov x3, #0",
        "cbz x2, 3f",
        ".org 1b + {load}",
        "2: ldr x4, [x1, x3, lsl #3]",
        "str x4, [x0, x3, lsl #3]",
        "add x3, x3, #1",
        "cmp x3, x2",
        "b.ne 2b",
        ".org 1b + {done}",
        "3: mov x0, x3",
        "ret",
        load = const COPY_LOAD,
        done = const COPY_RETURN,
    )
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
    };
}

/// Zeroes the dead stack just below the caller and the scratch registers, where the allocator and
/// the shim left copies of addresses.
#[inline(always)]
pub fn scrub_dead_stack() {
    // SAFETY: nothing is kept below the stack pointer, and the allocator has just used this much.
    unsafe {
        asm!(
            "sub x0, sp, #512",
            "2: stp xzr, xzr, [x0, #16]",
            "stp xzr, xzr, [x0], #32",
            "cmp sp, x0",
            "b.ne 2b",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17",
            "mov x\\n, #0",
            ".endr",
            out("x0") _, out("x1") _, out("x2") _, out("x3") _, out("x4") _, out("x5") _,
            out("x6") _, out("x7") _, out("x8") _, out("x9") _, out("x10") _, out("x11") _,
            out("x12") _, out("x13") _, out("x14") _, out("x15") _, out("x16") _, out("x17") _,
        );
    }
}

/// Zeroes `COUNT` times sixteen bytes, with stores that the compiler cannot turn into a call.
///
/// # Safety
/// They must be writable.
#[inline(always)]
pub unsafe fn zero_vectors<const COUNT: usize>(address: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(".set .Loffset, 0", ".rept {count}", "stp xzr, xzr, [{address}, #.Loffset]",
            ".set .Loffset, .Loffset + 16", ".endr",
            count = const COUNT, address = in(reg) address, options(nostack, preserves_flags));
    }
}

/// The bit of a probe that says that its value is a distance. An address needs all the high ones.
pub const RELATIVE_PROBE: usize = 1 << 15;

/// Runs the depot's probes: compares words of the stack with a list until one differs. Each item of
/// the list has a word's index from `base` in its low 15 bits, and the expected value from bit 16 up.
/// Without `RELATIVE`, an item with [`RELATIVE_PROBE`] counts as differing. Returns that item's address.
///
/// # Safety
/// Some item must differ, and it and all before it must name readable words.
#[inline(always)]
pub unsafe fn first_difference<const RELATIVE: bool>(list: usize, base: usize) -> usize {
    let mut item = list as *const usize;
    // SAFETY: the caller's promise.
    unsafe {
        loop {
            let probe = *item;
            let word = *((base + probe % RELATIVE_PROBE * WORD) as *const usize);
            let found = match probe & RELATIVE_PROBE {
                0 => unsigned(word),
                _ if RELATIVE => word.wrapping_sub(base),
                _ => return item as usize,
            };
            if found != probe >> 16 {
                return item as usize;
            }
            item = item.add(1);
        }
    }
}
