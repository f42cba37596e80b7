//! Signal actions, masks and stacks by raw system call, which also reaches the signals that
//! glibc keeps for itself. May run anywhere.

use super::arch::{SignalContext, signal_restorer, syscall};
use super::kernel::{Result, call};
use super::{Span, WORD};

pub const LAST_SIGNAL: i32 = 64;
const SA_RESTORER: usize = 0x0400_0000;

pub type Handler = extern "C" fn(i32, &libc::siginfo_t, &mut SignalContext);

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    /// Runs `handler` with every signal blocked.
    pub fn calling(handler: Handler, flags: libc::c_int) -> Self {
        Self {
            handler: handler as usize,
            flags: (flags | libc::SA_SIGINFO) as usize
                | signal_restorer().map_or(0, |_| SA_RESTORER),
            restorer: signal_restorer().unwrap_or(0),
            mask: u64::MAX,
        }
    }

    pub fn has(&self, flag: libc::c_int) -> bool {
        self.flags as libc::c_int & flag != 0
    }

    pub fn current(signal: i32) -> Self {
        Self::exchange(signal, std::ptr::null())
    }

    /// Returns the action that it replaces.
    pub fn install(&self, signal: i32) -> Self {
        Self::exchange(signal, self)
    }

    fn exchange(signal: i32, new: *const Self) -> Self {
        let mut old = Self::default();
        let arguments = [signal as usize, new as usize, &raw mut old as usize, WORD];
        // SAFETY: both pointers are null or point to the kernel's layout.
        unsafe { syscall(libc::SYS_rt_sigaction, arguments) };
        old
    }
}

/// Sets this thread's blocked signals, and returns those that were.
pub fn set_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let how = libc::SIG_SETMASK as usize;
    let arguments = [how, &raw const mask as usize, &raw mut old as usize, WORD];
    // SAFETY: both pointers point to a mask.
    unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// Takes a blocked signal off the queue, if it is there.
pub fn discard_pending(signal: i32) {
    let (set, no_wait) = (bit(signal), [0_u64; 2]);
    let arguments = [&raw const set as _, 0, &raw const no_wait as _, WORD];
    // SAFETY: the pointers point to a mask and a timespec.
    unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

/// The signals that wait for this thread to unblock them.
pub fn pending() -> u64 {
    let mut set = 0_u64;
    // SAFETY: the pointer points to a mask.
    unsafe { syscall(libc::SYS_rt_sigpending, [&raw mut set as usize, WORD]) };
    set
}

/// What marks the signals of [`send_later`]'s timers.
static TIMER_MARK: u8 = 0;

/// Has the kernel send the process a signal in a few milliseconds.
pub fn send_later(signal: i32) -> Result<()> {
    let mut event = [0_usize; 8];
    event[..2].copy_from_slice(&[&raw const TIMER_MARK as usize, signal as usize]);
    let (mut timer, once) = (0_i32, [0_u64, 0, 0, 2_000_000]);
    let clock = libc::CLOCK_MONOTONIC as usize;
    // SAFETY: `event` is laid out as a sigevent for SIGEV_SIGNAL, and `once` as an itimerspec.
    unsafe {
        call(
            libc::SYS_timer_create,
            [clock, &raw const event as _, &raw mut timer as _],
        )?;
        call(
            libc::SYS_timer_settime,
            [timer as _, 0, &raw const once as _, 0],
        )
        .map(drop)
    }
}

/// Whether this signal came from [`send_later`], whose timer is then deleted.
pub fn acknowledge_late(info: &libc::siginfo_t) -> bool {
    // SAFETY: a timer's signal has its id where others have the sender's, and then its value.
    unsafe {
        let is_ours = info.si_code == libc::SI_TIMER
            && std::ptr::eq(info.si_value().sival_ptr.cast(), &TIMER_MARK);
        if is_ours {
            syscall(libc::SYS_timer_delete, [info.si_pid() as usize]);
        }
        is_ours
    }
}

/// Signal 0 only asks whether the thread exists.
pub fn send(pid: i32, tid: i32, signal: i32) -> Result<()> {
    // SAFETY: takes numbers.
    unsafe { call(libc::SYS_tgkill, [pid as _, tid as _, signal as _]) }.map(drop)
}

/// Sends a signal with its original details, so that a core file shows the original fault.
pub fn resend(pid: i32, tid: i32, info: &libc::siginfo_t) {
    let signal = info.si_signo;
    let arguments = [pid as _, tid as _, signal as _, &raw const *info as usize];
    // SAFETY: the kernel only reads `info`.
    if unsafe { call(libc::SYS_rt_tgsigqueueinfo, arguments) }.is_err() {
        let _ = send(pid, tid, signal);
    }
}

/// This thread's alternate signal stack, if it has one.
pub fn alternate_stack() -> Option<Span> {
    let mut stack = [0_usize; 3];
    // SAFETY: `stack` is laid out as a stack_t.
    unsafe { syscall(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
    let [start, flags, size] = stack;
    (flags as libc::c_int & libc::SS_DISABLE == 0).then_some(start..start + size)
}

/// # Safety
/// `stack` must stay mapped, and otherwise unused, for as long as the thread lives.
pub unsafe fn set_alternate_stack(stack: Span) {
    let stack = [stack.start, 0, stack.len()];
    // SAFETY: `stack` is laid out as a stack_t, and the caller vouches for the memory.
    unsafe { syscall(libc::SYS_sigaltstack, [&raw const stack as usize, 0]) };
}
