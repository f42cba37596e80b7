//! Registers, as `ptrace` sees them. Runs in a check.

use super::registers::{NUMBER, PC, Registers, SYSCALL_LENGTH};
use crate::sys::procfs::Blocked;

/// The register sets that hold the vector registers, the fullest first, and where in each they start.
pub const VECTOR_REGISTER_SETS: [usize; 2] = [0x405, libc::NT_PRFPREG as usize];
pub const VECTORS_OFFSET: usize = 0;
/// A tracer cannot learn a system call's first argument, and a thread goes on with the call even if a
/// signal comes first.
pub const KERNEL_RESTARTS_SYSCALLS: bool = false;

pub struct TracedRegisters {
    /// The set `NT_PRSTATUS`.
    pub general: Vec<usize>,
    vectors: Vec<usize>,
    thread_pointer: usize,
}

impl TracedRegisters {
    /// `set` reads the register set with that number.
    pub fn read(set: impl Fn(usize) -> Option<Vec<usize>>) -> Option<Self> {
        const NT_ARM_TLS: usize = 0x401;
        Some(Self {
            general: set(libc::NT_PRSTATUS as usize).filter(|words| words.len() > PC)?,
            vectors: set(libc::NT_PRFPREG as usize).unwrap_or_default(),
            thread_pointer: *set(NT_ARM_TLS)?.first()?,
        })
    }

    pub fn registers(&self) -> Registers {
        let vector_word = |index| self.vectors.get(index).copied().unwrap_or(0);
        Registers::from_parts(|number| self.general[number], vector_word)
    }

    pub fn thread_pointer(&self) -> usize {
        self.thread_pointer
    }

    pub fn in_syscall(&self) -> bool {
        self.registers().in_syscall()
    }

    /// Some calls, `epoll_wait` among them, fail with `EINTR` when a tracer stops them. This has
    /// the thread make such a call again, if it was `seen` waiting there. Returns whether it did.
    pub fn undo_interruption(&mut self, seen: Option<&Blocked>) -> bool {
        let registers = self.registers();
        let is_same_call = |seen: &&Blocked| {
            (seen.syscall, seen.sp, seen.pc)
                == (Some(registers.0[NUMBER]), registers.sp(), registers.pc())
                && seen.arguments.get(1..) == Some(&registers.0[1..6])
        };
        let is_repeatable =
            registers.syscall_was_interrupted() && registers.0[NUMBER] != libc::SYS_close as usize;
        let Some(seen) = seen.filter(is_same_call).filter(|_| is_repeatable) else {
            return false;
        };
        self.general[0] = seen.arguments[0];
        self.general[PC] -= SYSCALL_LENGTH;
        true
    }
}
