//! Reads that may fault, and quick clearing. May run anywhere.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_setzero_ps};
use std::arch::{asm, naked_asm};

/// The offsets in [`copy_words`] of its load and of its last instruction.
pub(in crate::sys::arch) const COPY_LOAD: usize = 16;
pub(in crate::sys::arch) const COPY_RETURN: usize = 32;

/// Copies up to `count` words, and returns how many came before the first that faulted.
///
/// # Safety
/// `to` must have room. Unless the source is readable, the handlers of `SIGSEGV` and `SIGBUS`
/// must call `recover_from_copy`.
#[unsafe(naked)]
pub unsafe extern "C" fn copy_words(to: *mut usize, from: usize, count: usize) -> usize {
    naked_asm!(
        "1: xor eax, eax",
        "test rdx, rdx",
        "jnz 2f",
        "ret",
        ".org 1b + {load}, 0xcc",
        "2: mov rcx, [rsi + rax * 8]",
        "mov [rdi + rax * 8], rcx",
        "inc rax",
        "cmp rax, rdx",
        "jne 2b",
        ".org 1b + {done}, 0x90",
        "ret",
        load = const COPY_LOAD,
        done = const COPY_RETURN,
    )
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) };
}

/// Zeroes the dead stack just below the caller and the scratch registers, where the allocator and
/// the shim left copies of addresses.
#[inline(always)]
pub fn scrub_dead_stack() {
    // SAFETY: without `nostack` the compiler keeps nothing below the stack pointer, and the
    // allocator has just used this much.
    unsafe {
        asm!(
            "xorps xmm0, xmm0",
            "mov rax, -384",
            "2: movups [rsp + rax], xmm0",
            "movups [rsp + rax + 16], xmm0",
            "add rax, 32",
            "jnz 2b",
            ".irp scratch, ecx, edx, esi, edi, r8d, r9d, r10d, r11d",
            "xor \\scratch, \\scratch",
            ".endr",
            clobber_abi("C")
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
        asm!(".set .Loffset, 0", ".rept {count}", "movups [{address} + .Loffset], {zero}",
            ".set .Loffset, .Loffset + 16", ".endr",
            count = const COUNT, address = in(reg) address, zero = in(xmm_reg) _mm_setzero_ps(),
            options(nostack, preserves_flags));
    }
}

/// The bit of a probe that says that its value is a distance.
pub const RELATIVE_PROBE: usize = 1 << 63;

/// Runs the depot's probes: compares words of the stack with a list until one differs.
/// Each item of the list has a word's
/// index from `base` in its low 16 bits, and the expected value above them. With `RELATIVE`,
/// the top bit says that the value is a distance from `base`. Returns that item's address.
///
/// # Safety
/// Some item must differ, and it and all before it must name readable words.
#[inline(always)]
pub unsafe fn first_difference<const RELATIVE: bool>(list: usize, base: usize) -> usize {
    let item;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "2:",
            ".irp k, 0, 1, 2, 3, 4, 5, 6, 7",
            "mov {expected}, [{item} + 8 * \\k]",
            "movzx {index:e}, {expected:x}",
            "shr {expected}, 16",
            ".if {relative}",
            "btr {expected}, 47",
            "sbb {origin}, {origin}",
            "and {origin}, {base}",
            "add {expected}, {origin}",
            ".endif",
            "cmp {expected}, [{base} + {index} * 8]",
            "jne 3\\k\\()f",
            ".endr",
            "add {item}, 64",
            "jmp 2b",
            ".irp k, 7, 6, 5, 4, 3, 2, 1",
            "3\\k: add {item}, 8 * \\k",
            "jmp 30f",
            ".endr",
            "30:",
            relative = const RELATIVE as u8, base = in(reg) base, item = inout(reg) list => item,
            index = out(reg) _, expected = out(reg) _, origin = out(reg) _,
            options(nostack, readonly),
        );
    }
    item
}
