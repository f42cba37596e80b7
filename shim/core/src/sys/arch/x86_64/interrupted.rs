//! Which system call a signal has interrupted. Runs in a signal handler, and uses the private heap.
//!
//! The kernel does not tell a handler, and has overwritten the register that had the number. So the
//! number is read from the code that made the call. Where none of the forms below is found, the call is
//! not resumed, and the program sees `EINTR` as it would from any signal.

use crate::sys::arch::context::SignalContext;
use crate::sys::peek;

/// How many frames may lie between a wrapper such as `poll` and the `syscall` instruction.
const MOST_HELPERS: usize = 3;

impl SignalContext {
    /// `callers` gives the stack pointer and the return address of each frame above the interrupted one.
    pub fn interrupted_syscall(
        &self,
        callers: impl Iterator<Item = (usize, usize)>,
        is_libcs: fn(usize) -> bool,
    ) -> Option<usize> {
        fn code_before<const N: usize>(address: usize) -> Option<[u8; N]> {
            peek::value(address.checked_sub(N)?)
        }
        // Most code loads the number in the instruction before.
        code_before(self.pc())
            .and_then(loads_syscall_number)
            .or_else(|| {
                // Before glibc 2.34 `futex` is called inline, where the compiler reorders instructions.
                let code = code_before::<64>(self.pc()).filter(|_| is_libcs(self.pc()))?;
                loads_earlier(&code, libc::SYS_futex as u32).then_some(libc::SYS_futex as usize)
            })
            .or_else(|| {
                // Since glibc 2.41 every call that can be cancelled goes through one helper, which gets the
                // number as its seventh argument. The stack and the wrapper's code must agree on it.
                is_libcs(self.pc()).then_some(())?;
                let wrappers = callers.take(MOST_HELPERS);
                let mut wrappers = wrappers.take_while(|&(_, pc)| is_libcs(pc));
                wrappers.find_map(|(sp, pc)| {
                    let number = peek::value(sp).filter(|&number| is_cancellation_point(number))?;
                    passes_on_stack(&code_before::<96>(pc)?, number).then_some(number)
                })
            })
    }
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

/// The number of the system call with which `code` ends, if the instruction before loads it.
fn loads_syscall_number(code: [u8; 8]) -> Option<usize> {
    let number = match code {
        [_, 0xb8, low, high, 0, 0, 0x0f, 0x05] => u16::from_le_bytes([low, high]),
        [.., 0x31, 0xc0, 0x0f, 0x05] => 0,
        _ => return None,
    };
    Some(number.into())
}

/// Whether `code`, which ends with a system call, loads this number for it a few instructions before.
/// Only bytes that cannot be a call, a jump, a return or another system call may lie in between.
fn loads_earlier(code: &[u8], number: u32) -> bool {
    let Some(code) = code.strip_suffix(&[0x0f, 0x05]) else {
        return false;
    };
    let is_load = |bytes: &[u8]| bytes[0] & !7 == 0xb8 && bytes[1..] == number.to_le_bytes();
    code.windows(5).rposition(is_load).is_some_and(|load| {
        let (register, between) = (code[load] & 7, &code[load + 5..]);
        let copy_to_eax = [0x89, 0xc0 | register << 3];
        (register == 0 || between.windows(2).any(|pair| pair == copy_to_eax))
            && !between
                .iter()
                .any(|byte| [0xc3, 0xe8, 0xe9, 0xeb].contains(byte))
            && !between.windows(2).any(|pair| pair == [0x0f, 0x05])
    })
}

/// Whether `code` puts this constant at the top of the stack, as it would a seventh argument.
fn passes_on_stack(code: &[u8], constant: usize) -> bool {
    let whole = (constant as u32).to_le_bytes();
    (0..code.len()).any(|at| match &code[at..] {
        [0x6a, short @ ..0x80, ..] => usize::from(*short) == constant,
        // `push` with four bytes, and `mov [rsp]`.
        [0x68, rest @ ..] | [0x48, 0xc7, 0x04, 0x24, rest @ ..] => rest.starts_with(&whole),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_calls_number_is_not_taken_from_before_a_jump_or_another_call() {
        let with_between =
            |bytes: &[u8]| loads_earlier(&[b"\xb8\xca\0\0\0", bytes, b"\x0f\x05"].concat(), 202);
        assert!(with_between(b"") && with_between(b"\x40\x80\xf6\x89"));
        assert!(loads_earlier(b"\xb9\xca\0\0\0\x89\xc8\x0f\x05", 202));
        assert!(!loads_earlier(b"\xb9\xca\0\0\0\x89\xd8\x0f\x05", 202));
        assert!(!with_between(b"\xc3") && !with_between(b"\x0f\x05\x89\xd8"));
    }
}
