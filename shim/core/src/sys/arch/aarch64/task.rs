//! System calls, thread-local storage and changes of stack. May run anywhere.

use crate::sys::arch::tls::TLS_WORDS;
use std::arch::{asm, naked_asm};

/// The `libc` crate lacks this number.
pub const SYS_RENAMEAT: libc::c_long = 38;

/// Makes a system call, which touches neither `errno` nor the thread's cancellation state.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn syscall<const N: usize>(number: libc::c_long, given: [usize; N]) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the caller vouches for the arguments; the kernel changes only x0.
    unsafe {
        asm!("svc #0", in("x8") number, inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            in("x4") arguments[4], in("x5") arguments[5], options(nostack));
    }
    result
}

/// Tells this thread from the others. Its `pthread_t` is a little lower.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

#[inline(always)]
fn tls_word<const INDEX: usize>() -> *mut usize {
    const { assert!(INDEX < TLS_WORDS) };
    let offset: usize;
    // SAFETY: reads a word that the loader has set for good.
    unsafe {
        asm!("adrp {0}, :gottprel:leakshim_tls", "ldr {0}, [{0}, :gottprel_lo12:leakshim_tls]",
            out(reg) offset, options(nostack, pure, nomem, preserves_flags));
    }
    (thread_pointer().wrapping_add(offset) as *mut usize).wrapping_add(INDEX)
}

#[inline(always)]
pub fn tls_read<const INDEX: usize>() -> usize {
    // SAFETY: the word lies inside this thread's `leakshim_tls`.
    unsafe { tls_word::<INDEX>().read_volatile() }
}

/// A signal handler sees the write in its place among the others, so the compiler may move none past it.
#[inline(always)]
pub fn tls_write<const INDEX: usize>(value: usize) {
    // SAFETY: the word lies inside this thread's `leakshim_tls`.
    unsafe {
        asm!("str {}, [{}]", in(reg) value, in(reg) tls_word::<INDEX>(), options(nostack, preserves_flags))
    };
}

/// `stp` or `ldp` for all the registers that a call preserves, in 160 bytes at the stack pointer.
macro_rules! preserved {
    ($instruction:literal) => {
        concat!(
            $instruction,
            " x29, x30, [sp]\n",
            $instruction,
            " x19, x20, [sp, #16]\n",
            $instruction,
            " x21, x22, [sp, #32]\n",
            $instruction,
            " x23, x24, [sp, #48]\n",
            $instruction,
            " x25, x26, [sp, #64]\n",
            $instruction,
            " x27, x28, [sp, #80]\n",
            $instruction,
            " d8, d9, [sp, #96]\n",
            $instruction,
            " d10, d11, [sp, #112]\n",
            $instruction,
            " d12, d13, [sp, #128]\n",
            $instruction,
            " d14, d15, [sp, #144]",
        )
    };
}

/// Runs `body(argument)` on another stack and returns 1, or 0 if the body calls [`abandon`]
/// with the value left in `escape`.
///
/// # Safety
/// `top` must be the 16-byte aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: usize,
    body: extern "C" fn(usize),
    top: usize,
    escape: *mut usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "bti c",
        "sub sp, sp, #160",
        preserved!("stp"),
        "mov x19, sp",
        "str x19, [x3]",
        "mov sp, x2",
        "blr x1",
        "mov sp, x19",
        preserved!("ldp"),
        "add sp, sp, #160",
        "mov x0, #1",
        "ret",
        ".cfi_endproc",
    )
}

/// Leaves a [`call_on_stack`] at once, dropping nothing.
///
/// # Safety
/// That call must still be running, in this task.
#[unsafe(naked)]
pub unsafe extern "C" fn abandon(escape: usize) -> ! {
    naked_asm!(
        "bti c",
        "mov sp, x0",
        preserved!("ldp"),
        "add sp, sp, #160",
        "mov x0, #0",
        "ret"
    )
}

/// Starts a task with `clone(flags)`, which runs `body(argument)` and exits with its result.
///
/// # Safety
/// `top` must be the 16-byte aligned end of a stack that nothing else uses.
#[unsafe(naked)]
pub unsafe extern "C" fn clone_task(
    flags: usize,
    top: usize,
    body: extern "C" fn(usize) -> i32,
    argument: usize,
) -> isize {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "bti c",
        "mov x8, #{clone}",
        "svc #0",
        "cbz x0, 2f",
        "ret",
        "2: mov x0, x3",
        "blr x2",
        "mov x8, #{exit}",
        "svc #0",
        "udf #0",
        ".cfi_endproc",
        clone = const libc::SYS_clone,
        exit = const libc::SYS_exit,
    )
}

/// Where a handler that was installed by the raw system call returns to. The kernel has such code.
pub fn signal_restorer() -> Option<usize> {
    None
}
