//! Reads that may fault, and quick clearing. May run anywhere.

use super::SignalContext;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::arch::{asm, naked_asm};

/// The offsets in [`copy_words`] of its load and of its last instruction.
const COPY_LOAD: usize = 16;
const COPY_RETURN: usize = 32;

/// Copies up to `count` words, and returns how many came before the first that faulted.
///
/// # Safety
/// `to` must have room. Unless the source is readable, the handlers of `SIGSEGV` and `SIGBUS`
/// must call [`recover_from_copy`].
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

/// If the fault was [`copy_words`]'s, makes it return early.
pub fn recover_from_copy(context: &mut SignalContext) -> bool {
    let start = copy_words as *const () as usize;
    let ours = context.pc() == start + COPY_LOAD;
    if ours {
        context.set_pc(start + COPY_RETURN);
    }
    ours
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) };
}

/// Zeroes the dead stack just below the caller, where the allocator left copies of addresses.
#[inline(always)]
pub fn scrub_dead_stack() {
    // SAFETY: without `nostack` the compiler keeps nothing below the stack pointer, and the
    // allocator has just used this much.
    unsafe {
        asm!("xorps xmm0, xmm0",
            "mov rax, -384",
            "2: movups [rsp + rax], xmm0",
            "movups [rsp + rax + 16], xmm0",
            "add rax, 32",
            "jnz 2b",
            out("rax") _, out("xmm0") _);
    }
}

/// Zeroes sixteen bytes with one store, which the compiler will not merge into a call to memset.
///
/// # Safety
/// They must be writable.
#[inline(always)]
pub unsafe fn zero_16_bytes(address: usize) {
    #[repr(C, packed)]
    struct Unaligned(std::arch::x86_64::__m128i);
    // SAFETY: the caller's promise; a vector is plain bits.
    unsafe { (address as *mut Unaligned).write_volatile(std::mem::zeroed()) };
}
