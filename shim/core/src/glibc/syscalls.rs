//! Which system call a signal has interrupted. Runs in a signal handler, and uses the private heap.
//!
//! The kernel does not tell a handler, and has overwritten the register that had the number. So the
//! number is read from the code that made the call. Where none of the forms below is found, the call is
//! not resumed, and the program sees `EINTR` as it would from any signal.

use crate::sys::arch::{SignalContext, loads_earlier, loads_syscall_number, passes_on_stack};
use crate::sys::peek;

/// How many frames may lie between a wrapper such as `poll` and the `syscall` instruction.
const MOST_HELPERS: usize = 3;

/// `callers` gives the stack pointer and the return address of each frame above the interrupted one.
pub fn interrupted(
    context: &SignalContext,
    callers: impl Iterator<Item = (usize, usize)>,
) -> Option<usize> {
    fn code_before<const N: usize>(address: usize) -> Option<[u8; N]> {
        peek::value(address.checked_sub(N)?)
    }
    // Most code loads the number in the instruction before.
    code_before(context.pc())
        .and_then(loads_syscall_number)
        .or_else(|| {
            // Before glibc 2.34 `futex` is called inline, where the compiler reorders instructions.
            let code =
                code_before::<64>(context.pc()).filter(|_| super::code::contains(context.pc()))?;
            loads_earlier(&code, libc::SYS_futex as u32).then_some(libc::SYS_futex as usize)
        })
        .or_else(|| {
            // Since glibc 2.41 every call that can be cancelled goes through one helper, which gets the
            // number as its seventh argument. The stack and the wrapper's code must agree on it.
            super::code::contains(context.pc()).then_some(())?;
            let wrappers = callers.take(MOST_HELPERS);
            let mut wrappers = wrappers.take_while(|&(_, pc)| super::code::contains(pc));
            wrappers.find_map(|(sp, pc)| {
                let number = peek::value(sp).filter(|&number| is_cancellation_point(number))?;
                passes_on_stack(&code_before::<96>(pc)?, number).then_some(number)
            })
        })
}

/// Those that fail with `EINTR` despite `SA_RESTART`, always or if they have a time limit.
fn is_cancellation_point(number: usize) -> bool {
    use libc::*;
    let waits = [SYS_clock_nanosleep, SYS_nanosleep, SYS_pause, SYS_futex];
    let polls = [SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6];
    let epolls = [SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2];
    let signals = [SYS_rt_sigsuspend, SYS_rt_sigtimedwait];
    let inputs = [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg];
    let outputs = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg];
    let others = [SYS_accept, SYS_accept4, SYS_msgrcv, SYS_msgsnd];
    let groups: [&[c_long]; 7] = [
        &waits, &polls, &epolls, &signals, &inputs, &outputs, &others,
    ];
    groups.iter().any(|group| group.contains(&(number as _)))
}
