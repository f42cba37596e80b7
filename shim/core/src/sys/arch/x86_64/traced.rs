//! Registers, as `ptrace` sees them. Runs in a check.

use super::registers::Registers;
use crate::sys::WORD;
use crate::sys::procfs::Blocked;
use libc::*;

/// The register sets that hold the vector registers, the fullest first.
pub const VECTOR_REGISTER_SETS: [usize; 2] = [0x202, NT_PRFPREG as usize];
/// A tracer can ask for that, and the kernel still lets a signal interrupt the call.
pub const KERNEL_RESTARTS_SYSCALLS: bool = true;

pub struct TracedRegisters {
    /// The set `NT_PRSTATUS`.
    pub general: Vec<usize>,
}

impl TracedRegisters {
    /// `set` reads the register set with that number.
    pub fn read(set: impl Fn(usize) -> Option<Vec<usize>>) -> Option<Self> {
        let general = set(NT_PRSTATUS as usize)?;
        (general.len() * WORD >= size_of::<user_regs_struct>()).then_some(Self { general })
    }

    fn get(&self, register: c_int) -> usize {
        self.general[register as usize]
    }

    pub fn registers(&self) -> Registers {
        let order = [
            RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP,
        ];
        Registers(order.map(|register| self.get(register)))
    }

    pub fn thread_pointer(&self) -> usize {
        self.get(FS_BASE)
    }

    pub fn in_syscall(&self) -> bool {
        self.get(ORIG_RAX) as isize >= 0
    }

    /// Some calls, `epoll_wait` among them, fail with `EINTR` when a tracer stops them. This
    /// asks the kernel to restart such a call unless a real handler runs. Returns whether it did.
    pub fn undo_interruption(&mut self, _seen: Option<&Blocked>) -> bool {
        const ERESTARTNOHAND: isize = 514;
        let interrupted = self.in_syscall()
            && self.get(RAX) == -EINTR as usize
            && self.get(ORIG_RAX) != SYS_close as usize;
        if interrupted {
            self.general[RAX as usize] = -ERESTARTNOHAND as usize;
        }
        interrupted
    }
}
