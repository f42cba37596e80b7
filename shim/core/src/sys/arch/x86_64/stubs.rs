//! The entry stubs that exports are made of. May run anywhere.
//!
//! Only a naked function can be exported from assembly, and it gets no unwind entry unless the
//! directives are written out.

use crate::sys::arch::exports::Caller;

/// The integer arguments of an observed call. An observer may change them.
#[repr(C)]
pub struct Call {
    pub arguments: [usize; 6],
    /// rax, which counts vector arguments in a variadic call, and padding.
    scratch: [usize; 2],
    frame: [usize; 2],
}

impl Call {
    pub fn caller(&self) -> Caller {
        Caller::at(&self.frame)
    }

    /// All the arguments that can be in registers. Any more are on the caller's stack.
    pub fn in_registers(&self) -> impl Iterator<Item = usize> + Clone {
        self.arguments.into_iter()
    }
}

#[macro_export]
macro_rules! argument_register {
    (0) => {
        "rdi"
    };
    (1) => {
        "rsi"
    };
    (2) => {
        "rdx"
    };
    (3) => {
        "rcx"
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
        std::arch::naked_asm!(".cfi_startproc", "jmp {}", ".cfi_endproc", sym $body)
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
                    ".cfi_startproc",
                    "push rbp; .cfi_adjust_cfa_offset 8",
                    concat!("mov ", $crate::argument_register!($count), ", rsp"),
                    "call {body}",
                    "pop rcx; .cfi_adjust_cfa_offset -8",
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
                std::arch::naked_asm!(
                    ".cfi_startproc",
                    "push rbp; .cfi_adjust_cfa_offset 8",
                    "mov rdx, rsp",
                    "push rdi; .cfi_adjust_cfa_offset 8",
                    "push rsi; .cfi_adjust_cfa_offset 8",
                    "call {body}",
                    "pop rsi; .cfi_adjust_cfa_offset -8",
                    "pop rdi; .cfi_adjust_cfa_offset -8",
                    "pop rcx; .cfi_adjust_cfa_offset -8",
                    "test rdx, rdx",
                    "jnz 2f",
                    "ret",
                    "2: jmp rdx",
                    ".cfi_endproc",
                    body = sym $body,
                )
            }
        };
    };
}

/// The body of a naked function that does the same with three arguments.
#[macro_export]
macro_rules! call_or_defer {
    ($body:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp; .cfi_adjust_cfa_offset 8",
            "mov rcx, rsp",
            "sub rsp, 32; .cfi_adjust_cfa_offset 32",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
            "call {body}",
            "mov r11, rdx",
            "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
            // This may be a block's address, which would hide a leak from the dead stack.
            "mov qword ptr [rsp + 8], 0",
            "add rsp, 40; .cfi_adjust_cfa_offset -40",
            "test r11, r11",
            "jnz 2f",
            "ret",
            "2: jmp r11",
            ".cfi_endproc",
            body = sym $body,
        )
    };
}

/// The body of a naked function that calls `$body` with its [`Call`], and then runs `$finish`
/// with the result in r11 and the arguments back in their registers.
#[macro_export]
macro_rules! with_call {
    ($body:path, $finish:literal) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rbp; .cfi_adjust_cfa_offset 8",
            "sub rsp, 64; .cfi_adjust_cfa_offset 64",
            "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx; mov [rsp + 24], rcx",
            "mov [rsp + 32], r8; mov [rsp + 40], r9; mov [rsp + 48], rax",
            "mov rdi, rsp",
            "call {body}",
            "mov r11, rax",
            "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]; mov rcx, [rsp + 24]",
            "mov r8, [rsp + 32]; mov r9, [rsp + 40]; mov rax, [rsp + 48]",
            // The copies would otherwise linger in the next frame and hold blocks.
            "xorps xmm15, xmm15",
            "movups [rsp], xmm15; movups [rsp + 16], xmm15; movups [rsp + 32], xmm15",
            "movups [rsp + 48], xmm15",
            "add rsp, 72; .cfi_adjust_cfa_offset -72",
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
        $crate::with_call!($observer, "jmp r11")
    };
}

/// The body of a naked function that returns what `$body` makes of its [`Call`].
#[macro_export]
macro_rules! answer_call {
    ($body:path) => {
        $crate::with_call!($body, "mov rax, r11; ret")
    };
}

/// The body of a naked signal handler that calls the handler which `$before` returns, and then
/// `$after`, each with the signal's three arguments. `longjmp` and exceptions pass through it.
macro_rules! around_handler {
    ($before:path, $after:path) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rdi; .cfi_adjust_cfa_offset 8",
            "push rsi; .cfi_adjust_cfa_offset 8",
            "push rdx; .cfi_adjust_cfa_offset 8",
            "call {before}",
            "mov rdx, [rsp]; mov rsi, [rsp + 8]; mov rdi, [rsp + 16]",
            "call rax",
            "pop rdx; .cfi_adjust_cfa_offset -8",
            "pop rsi; .cfi_adjust_cfa_offset -8",
            "pop rdi; .cfi_adjust_cfa_offset -8",
            "jmp {after}",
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
            ".cfi_startproc",
            "push rdi; push rsi; push rdx; .cfi_adjust_cfa_offset 24",
            "call {before}",
            "pop rdx; pop rsi; pop rdi; .cfi_adjust_cfa_offset -24",
            "push 0; .cfi_adjust_cfa_offset 8",
            "call [rip + {target}]",
            "pop rcx; .cfi_adjust_cfa_offset -8",
            "mov rdi, rax",
            "jmp {after}",
            ".cfi_endproc",
            before = sym $before,
            target = sym $target,
            after = sym $after,
        )
    };
}
pub(crate) use call_and_then;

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
        self.arguments[4] = target;
        self.arguments[5] = token;
        self.scratch[0] = after as usize;
        call_then_report as *const () as usize
    }
}

const CALL_THEN_REPORT_SIZE: usize = 32;

#[unsafe(naked)]
extern "C" fn call_then_report() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "2: push rax; .cfi_adjust_cfa_offset 8",
        "push r9; .cfi_adjust_cfa_offset 8",
        "push rdi; .cfi_adjust_cfa_offset 8",
        "call r8",
        "mov rdi, rax",
        "pop rdx; .cfi_adjust_cfa_offset -8",
        "pop rsi; .cfi_adjust_cfa_offset -8",
        "pop rax; .cfi_adjust_cfa_offset -8",
        "jmp rax",
        ".org 2b + {size}, 0xcc",
        ".cfi_endproc",
        size = const CALL_THEN_REPORT_SIZE,
    )
}

/// Whether `address` is in the stub behind [`Call::followed_by`], whose frame holds no block.
pub fn is_in_passive_stub(address: usize) -> bool {
    address.wrapping_sub(call_then_report as *const () as usize) < CALL_THEN_REPORT_SIZE
}

pub(crate) use {answer_call, around_handler, observe_and_jump};
