//! Stubs that share one body, and tell it by a tag which of them was called. May run anywhere.

use super::stubs::Call;

/// Every processor has the stores that [`answer_tagged_call`] uses.
pub fn detect_vectors() {}

/// The distance from one numbered stub to the next.
pub const NUMBERED_STUB_SIZE: usize = 12;

/// The body of a naked function that is entered with a tag in x9, and returns what
/// `$body(&Call, tag)` makes of it. It then wipes the dead stack and the scratch registers, where
/// the body and its callees have left copies of addresses.
macro_rules! answer_tagged_call {
    ($body:path) => {
        std::arch::naked_asm!(
            $crate::enter_frame!(80),
            "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
            "mov x0, sp",
            "mov x1, x9",
            "bl {body}",
            "movi v0.2d, #0",
            "sub x1, x29, #2048",
            "2: stp q0, q0, [x1, #32]; stp q0, q0, [x1], #64",
            "cmp x1, x29",
            "b.ne 2b",
            ".irp n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17; mov x\\n, #0; .endr",
            $crate::leave_frame!(80),
            "ret",
            ".cfi_endproc",
            body = sym $body,
        )
    };
}

/// The body of a naked function that goes on to `$shared`, with the address of `$tag` as its tag.
#[macro_export]
macro_rules! jump_with_tag {
    ($tag:path, $shared:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "bti c",
            "adrp x9, {tag}; add x9, x9, :lo12:{tag}",
            "b {shared}",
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
            ".org 2b + .Lstub_number * {size}",
            "bti c",
            "mov x9, #.Lstub_number",
            "b {shared}",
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
    /// Calls `function` with `registers`, and with this call's seventh and eighth arguments. What
    /// x86-64 passes in further `words` on the stack is here in those two, or behind a pointer.
    ///
    /// # Safety
    /// The function may take eight arguments at most, and they must be valid for it.
    #[inline]
    pub unsafe fn pass_on(&self, function: usize, registers: &[usize; 6], _words: usize) -> usize {
        type Forwarded =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
        let ([a, b, c, d, e, f], [g, h]) = (*registers, self.last_arguments);
        // SAFETY: the caller's promise; the calling convention ignores surplus arguments.
        unsafe { std::mem::transmute::<usize, Forwarded>(function)(a, b, c, d, e, f, g, h) }
    }
}
