//! The entry stubs that exports are made of. May run anywhere.
//!
//! Only a naked function can be exported from assembly, and it gets no unwind entry unless the
//! directives are written out. Each starts with a landing pad, and jumps on through x16, which is
//! what a target under branch protection accepts. None signs its return address.

use crate::sys::arch::exports::Caller;

/// The integer arguments of an observed call. An observer may change them.
#[repr(C)]
pub struct Call {
    pub arguments: [usize; 6],
    /// x6 and x7.
    pub(super) last_arguments: [usize; 2],
    /// x8, which has the place for a large result, and padding.
    scratch: [usize; 2],
    frame: [usize; 2],
}

impl Call {
    pub fn caller(&self) -> Caller {
        Caller::at(&self.frame)
    }

    /// All the arguments that can be in registers. Any more are on the caller's stack.
    pub fn in_registers(&self) -> impl Iterator<Item = usize> + Clone {
        self.arguments.into_iter().chain(self.last_arguments)
    }
}

/// Starts a stub: pushes the frame that a [`Caller`] points to, and makes `$size` bytes of room below it.
#[macro_export]
macro_rules! enter_frame {
    ($size:literal) => {
        concat!(
            ".cfi_startproc; bti c\n",
            "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16\n",
            ".cfi_offset x29, -16; .cfi_offset x30, -8\n",
            "mov x29, sp; .cfi_def_cfa_register x29\n",
            ".if ",
            $size,
            "; sub sp, sp, #",
            $size,
            "; .endif",
        )
    };
}

#[macro_export]
macro_rules! leave_frame {
    ($size:literal) => {
        concat!(
            ".if ",
            $size,
            "; add sp, sp, #",
            $size,
            "; .endif\n",
            "ldp x29, x30, [sp], #16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30",
        )
    };
}

/// Exports `$symbol` as a jump to `$body`, which has the same signature.
#[macro_export]
macro_rules! export_plain {
    ($symbol:expr, $body:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
        std::arch::naked_asm!(".cfi_startproc", "bti c", "b {}", ".cfi_endproc", sym $body)
            }
        };
    };
}

/// Exports `$symbol`, which calls `$body` with its `$count` arguments and then a [`Caller`].
#[macro_export]
macro_rules! export_with_caller {
    ($symbol:expr, $count:tt, $body:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
                std::arch::naked_asm!(
                    $crate::enter_frame!(0),
                    concat!("mov x", $count, ", x29"),
                    "bl {body}",
                    $crate::leave_frame!(0),
                    "ret",
                    ".cfi_endproc",
                    body = sym $body,
                )
            }
        };
    };
}

/// Exports `$symbol`, which calls `$body(first argument, second argument, Caller)` for an
/// `Outcome`. A deferred call leaves no frame of ours, so exceptions pass.
#[macro_export]
macro_rules! export_or_defer {
    ($symbol:expr, $body:path) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $symbol)]
            extern "C" fn stub() {
                $crate::call_or_defer!($body, 2)
            }
        };
    };
}

/// The body of a naked function that does the same with three arguments, or with `$count`.
#[macro_export]
macro_rules! call_or_defer {
    ($body:path) => {
        $crate::call_or_defer!($body, 3)
    };
    ($body:path, $count:literal) => {
        std::arch::naked_asm!(
            $crate::enter_frame!(32),
            "stp x0, x1, [sp]; str x2, [sp, #16]",
            concat!("mov x", $count, ", x29"),
            "bl {body}",
            "mov x16, x1",
            "cbz x16, 2f",
            "ldp x0, x1, [sp]; ldr x2, [sp, #16]",
            // These may be blocks' addresses, which would hide leaks from the dead stack.
            "2: stp xzr, xzr, [sp]; str xzr, [sp, #16]",
            $crate::leave_frame!(32),
            "cbnz x16, 3f",
            "ret",
            "3: br x16",
            ".cfi_endproc",
            body = sym $body,
        )
    };
}

/// The body of a naked function that calls `$body` with its [`Call`], and then runs `$finish`
/// with the result in x16 and the arguments back in their registers.
#[macro_export]
macro_rules! with_call {
    ($body:path, $finish:literal) => {
        std::arch::naked_asm!(
            $crate::enter_frame!(80),
            "stp x0, x1, [sp]; stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]",
            "stp x6, x7, [sp, #48]; stp x8, xzr, [sp, #64]",
            "mov x0, sp",
            "bl {body}",
            "mov x16, x0",
            "ldp x0, x1, [sp]; ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]",
            "ldp x6, x7, [sp, #48]; ldr x8, [sp, #64]",
            // The copies would otherwise linger in the next frame and hold blocks.
            ".irp at, 0, 16, 32, 48, 64; stp xzr, xzr, [sp, #\\at]; .endr",
            $crate::leave_frame!(80),
            $finish,
            ".cfi_endproc",
            body = sym $body,
        )
    };
}

/// The body of a naked function that shows its [`Call`] to `$observer` and jumps to the address
/// that it returns. The target sees the original caller, and cancellation and exceptions pass.
#[macro_export]
macro_rules! observe_and_jump {
    ($observer:path) => {
        $crate::with_call!($observer, "br x16")
    };
}

/// The body of a naked function that returns what `$body` makes of its [`Call`].
#[macro_export]
macro_rules! answer_call {
    ($body:path) => {
        $crate::with_call!($body, "mov x0, x16; mov x16, #0; ret")
    };
}

/// The body of a naked signal handler that calls the handler which `$before` returns, and then
/// `$after`, each with the signal's three arguments. `longjmp` and exceptions pass through it.
macro_rules! around_handler {
    ($before:path, $after:path) => {
        std::arch::naked_asm!(
            $crate::enter_frame!(32),
            "stp x0, x1, [sp]; stp x2, xzr, [sp, #16]",
            "bl {before}",
            "mov x16, x0",
            "ldp x0, x1, [sp]; ldr x2, [sp, #16]",
            "blr x16",
            "ldp x0, x1, [sp]; ldr x2, [sp, #16]",
            $crate::leave_frame!(32),
            "b {after}",
            ".cfi_endproc",
            before = sym $before,
            after = sym $after,
        )
    };
}

/// The body of a naked function that calls `$before`, then the function in the static `$target` with
/// its own three arguments, and returns what `$after` makes of the result. Exceptions and
/// `pthread_exit` pass.
macro_rules! call_and_then {
    ($before:path, $target:path, $after:path) => {
        std::arch::naked_asm!(
            $crate::enter_frame!(32),
            "stp x0, x1, [sp]; stp x2, xzr, [sp, #16]",
            "bl {before}",
            "ldp x0, x1, [sp]; ldr x2, [sp, #16]",
            "adrp x16, {target}; ldr x16, [x16, :lo12:{target}]",
            "blr x16",
            $crate::leave_frame!(32),
            "b {after}",
            ".cfi_endproc",
            before = sym $before,
            target = sym $target,
            after = sym $after,
        )
    };
}

impl Call {
    /// For an observer of a function of at most four arguments. Returns an address to jump to,
    /// which calls `target` and then returns `after(result, token, first argument)`.
    /// Cancellation passes through.
    pub fn followed_by(
        &mut self,
        target: usize,
        after: extern "C" fn(usize, usize, usize) -> usize,
        token: usize,
    ) -> usize {
        self.last_arguments = [target, token];
        self.scratch[0] = after as usize;
        call_then_report as *const () as usize
    }
}

const CALL_THEN_REPORT_SIZE: usize = 64;

#[unsafe(naked)]
extern "C" fn call_then_report() {
    std::arch::naked_asm!(
        "2:",
        enter_frame!(32),
        "stp x7, x0, [sp]; stp x8, xzr, [sp, #16]",
        "blr x6",
        "ldp x1, x2, [sp]; ldr x16, [sp, #16]",
        leave_frame!(32),
        "br x16",
        ".org 2b + {size}",
        ".cfi_endproc",
        size = const CALL_THEN_REPORT_SIZE,
    )
}

/// Whether `address` is in the stub behind [`Call::followed_by`], whose frame holds no block.
pub fn is_in_passive_stub(address: usize) -> bool {
    address.wrapping_sub(call_then_report as *const () as usize) < CALL_THEN_REPORT_SIZE
}

pub(crate) use {answer_call, around_handler, call_and_then, observe_and_jump};
