//! Stubs that share one body, and tell it by a tag which of them was called. May run anywhere.

use super::stubs::Call;
use crate::sys::arch::exports::Caller;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub static HAS_AVX: AtomicBool = AtomicBool::new(false);

/// Lets [`answer_tagged_call`] use wider stores. In a virtual machine the question takes some
/// microseconds, so it is left until there is a use for the answer.
pub fn detect_vectors() {
    HAS_AVX.store(std::arch::is_x86_feature_detected!("avx"), Relaxed);
}

/// The distance from one numbered stub to the next.
pub const NUMBERED_STUB_SIZE: usize = 16;
/// The most words that a forwarded call takes on the stack.
pub const STACK_WORDS: usize = 8;

/// The body of a naked function that is entered with a tag in r11, and returns what
/// `$body(&Call, tag)` makes of it. It then wipes the dead stack, where the body and its callees
/// have left copies of addresses.
macro_rules! answer_tagged_call {
    ($body:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp; .cfi_adjust_cfa_offset 8",
            "sub rsp, 64; .cfi_adjust_cfa_offset 64",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
            "mov [rsp + 32], r8; mov [rsp + 40], r9",
            "mov rdi, rsp",
            "mov rsi, r11",
            "call {body}",
            "xorps xmm0, xmm0",
            "mov rcx, -1536",
            "cmp byte ptr [rip + {has_avx}], 0",
            "jne 3f",
            "2: movaps [rsp + rcx], xmm0; movaps [rsp + rcx + 16], xmm0",
            "movaps [rsp + rcx + 32], xmm0; movaps [rsp + rcx + 48], xmm0",
            "add rcx, 64",
            "jle 2b",
            "jmp 5f",
            // Stores are the limit, and aligned ones of this width halve their number.
            "3: vxorps xmm0, xmm0, xmm0",
            "vmovups [rsp + 32], ymm0",
            "mov rdx, rsp; and rdx, -32",
            "4: vmovaps [rdx + rcx], ymm0; vmovaps [rdx + rcx + 32], ymm0",
            "add rcx, 64",
            "jle 4b",
            "5: add rsp, 72; .cfi_adjust_cfa_offset -72",
            "ret",
            ".cfi_endproc",
            body = sym $body,
            has_avx = sym $crate::sys::arch::HAS_AVX,
        )
    };
}

/// The body of a naked function that goes on to `$shared`, with the address of `$tag` as its tag.
#[macro_export]
macro_rules! jump_with_tag {
    ($tag:path, $shared:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "lea r11, [rip + {tag}]",
            "jmp {shared}",
            ".cfi_endproc",
            tag = sym $tag,
            shared = sym $shared,
        )
    };
}

/// The body of a naked function made of `$count` stubs, each with its number as its tag.
#[macro_export]
macro_rules! numbered_stubs {
    ($count:expr, $shared:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "2:",
            ".set .Lstub_number, 0",
            ".rept {count}",
            ".org 2b + .Lstub_number * {size}, 0xcc",
            "mov r11d, offset .Lstub_number",
            "jmp {shared}",
            ".set .Lstub_number, .Lstub_number + 1",
            ".endr",
            ".cfi_endproc",
            count = const $count,
            size = const $crate::NUMBERED_STUB_SIZE,
            shared = sym $shared,
        )
    };
}

pub(crate) use answer_tagged_call;

impl Call {
    /// Calls `function` with `registers`, and with the first `words` words that this call was
    /// given on the stack.
    ///
    /// # Safety
    /// The call must have that many, and the arguments must be valid for the function.
    #[inline]
    pub unsafe fn pass_on(&self, function: usize, registers: &[usize; 6], words: usize) -> usize {
        #[repr(C)]
        struct OnStack([usize; STACK_WORDS]);
        type Forwarded =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, OnStack) -> usize;
        let given = (self.caller().base() as *const usize).wrapping_add(Caller::SP_SLOT);
        let [a, b, c, d, e, f] = *registers;
        // SAFETY: the caller's promise; the calling convention ignores surplus arguments.
        unsafe {
            let mut rest = OnStack([0; STACK_WORDS]);
            if words != 0 {
                rest.0[..words].copy_from_slice(std::slice::from_raw_parts(given, words));
            }
            std::mem::transmute::<usize, Forwarded>(function)(a, b, c, d, e, f, rest)
        }
    }
}
