//! Stubs that share one body, and tell it by a tag which of them was called. May run anywhere.

use super::Call;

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
            "2: movaps [rsp + rcx], xmm0; movaps [rsp + rcx + 16], xmm0",
            "movaps [rsp + rcx + 32], xmm0; movaps [rsp + rcx + 48], xmm0",
            "add rcx, 64",
            "jle 2b",
            "add rsp, 72; .cfi_adjust_cfa_offset -72",
            "ret",
            ".cfi_endproc",
            body = sym $body,
        )
    };
}

/// The body of a naked function that goes on to `$shared`, with the address of `$tag` as its tag.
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
            size = const $crate::sys::arch::NUMBERED_STUB_SIZE,
            shared = sym $shared,
        )
    };
}

pub(crate) use {answer_tagged_call, jump_with_tag, numbered_stubs};

impl Call {
    /// Calls `function` with `registers`, and with the first `words` words that this call was
    /// given on the stack.
    ///
    /// # Safety
    /// The call must have that many, and the arguments must be valid for the function.
    #[inline]
    pub unsafe fn pass_on(&self, function: usize, registers: [usize; 6], words: usize) -> usize {
        #[repr(C)]
        struct OnStack([usize; STACK_WORDS]);
        type Function =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, OnStack) -> usize;
        let given = (self.caller().base() as *const usize).wrapping_add(super::Caller::SP_SLOT);
        let [a, b, c, d, e, f] = registers;
        // SAFETY: the caller's promise; the calling convention ignores surplus arguments.
        unsafe {
            let word = |index| if index < words { *given.add(index) } else { 0 };
            let rest = OnStack(std::array::from_fn(word));
            std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, rest)
        }
    }
}
