//! System calls, thread-local storage and changes of stack. May run anywhere.

use crate::sys::arch::tls::TLS_WORDS;
use std::arch::{asm, naked_asm};

pub const SYS_RENAMEAT: libc::c_long = libc::SYS_renameat;

/// Makes a system call, which touches neither `errno` nor the thread's cancellation state.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn syscall<const N: usize>(number: libc::c_long, given: [usize; N]) -> isize {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let result;
    // SAFETY: the caller vouches for the arguments; the kernel clobbers only rcx and r11.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

/// The address of this thread's TCB, which is also its `pthread_t`.
#[inline]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the first word of the TCB is its own address.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, pure, readonly)) };
    pointer
}

#[inline(always)]
pub fn tls_read<const INDEX: usize>() -> usize {
    const { assert!(INDEX < TLS_WORDS) };
    let value;
    // SAFETY: the word lies inside this thread's `leakshim_tls`.
    unsafe {
        asm!("mov {0}, [rip + leakshim_tls@GOTTPOFF]", "mov {0}, fs:[{0} + {offset}]",
            out(reg) value, offset = const INDEX * 8, options(nostack, readonly, preserves_flags));
    }
    value
}

#[inline(always)]
pub fn tls_write<const INDEX: usize>(value: usize) {
    const { assert!(INDEX < TLS_WORDS) };
    // SAFETY: the word lies inside this thread's `leakshim_tls`.
    unsafe {
        asm!("mov {0}, [rip + leakshim_tls@GOTTPOFF]", "mov fs:[{0} + {offset}], {1}",
            out(reg) _, in(reg) value, offset = const INDEX * 8, options(nostack, preserves_flags));
    }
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
        ".cfi_undefined rip",
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rcx], rsp",
        "mov rbx, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbx",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "mov eax, 1",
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
        "mov rsp, rdi",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "xor eax, eax",
        "ret",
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
        ".cfi_undefined rip",
        "mov r9, rdx",
        "mov r8, rcx",
        "mov eax, {clone}",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2: mov rdi, r8",
        "call r9",
        "mov edi, eax",
        "mov eax, {exit}",
        "syscall",
        "ud2",
        ".cfi_endproc",
        clone = const libc::SYS_clone,
        exit = const libc::SYS_exit,
    )
}

/// Where a handler that was installed by the raw system call returns to.
pub fn signal_restorer() -> Option<usize> {
    #[unsafe(naked)]
    extern "C" fn return_from_signal() -> ! {
        naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
    }
    Some(return_from_signal as *const () as usize)
}
