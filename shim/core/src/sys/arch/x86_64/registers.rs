//! Registers, as the unwinder, a signal handler and `ptrace` see them. May run anywhere.

use crate::sys::Span;
use std::arch::asm;

/// DWARF's numbers for the frame pointer, the stack pointer and the program counter.
pub const FP: usize = 6;
pub const SP: usize = 7;
pub const PC: usize = 16;
pub const REGISTER_COUNT: usize = 17;

/// The general registers, in DWARF's order.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Registers(pub [usize; REGISTER_COUNT]);

impl Registers {
    /// Those that a call preserves; the rest are zero. They describe the calling function's
    /// frame, and so hold only until it returns.
    #[inline(always)]
    pub fn capture() -> Self {
        let mut registers = Self::default();
        // SAFETY: the stores stay inside `registers`.
        unsafe {
            asm!("mov [rdi + 3 * 8], rbx", "mov [rdi + 6 * 8], rbp", "mov [rdi + 7 * 8], rsp",
                "mov [rdi + 12 * 8], r12", "mov [rdi + 13 * 8], r13",
                "mov [rdi + 14 * 8], r14", "mov [rdi + 15 * 8], r15",
                "lea rax, [rip]", "mov [rdi + 16 * 8], rax",
                in("rdi") &raw mut registers, out("rax") _, options(nostack, preserves_flags));
        }
        registers
    }

    /// Those that a call preserves; the rest are zero.
    pub fn preserved(self) -> Self {
        let is_preserved = |number| matches!(number, 3 | FP | SP | 12..=15 | PC);
        Self(std::array::from_fn(|number| match is_preserved(number) {
            true => self.0[number],
            false => 0,
        }))
    }

    /// Of an interrupted thread: whether it was in, or right after, a system call. `syscall` leaves
    /// the address of the next instruction in rcx.
    pub fn in_syscall(&self) -> bool {
        const RCX: usize = 2;
        matches!(self.0[RCX].wrapping_sub(self.pc()), 0 | SYSCALL_LENGTH)
    }

    pub fn sp(&self) -> usize {
        self.0[SP]
    }

    pub fn pc(&self) -> usize {
        self.0[PC]
    }
}

/// Whether `code` may put a pointer below the stack pointer: it has a negative offset from that
/// register, or takes an address from it. Every byte is tried as an opcode.
pub fn may_reach_below_sp(code: &[u8]) -> bool {
    const SP_ALONE: u8 = 0x24;
    // With an index the operand's bytes look too much like a short jump, so only moves count.
    let is_from_sp = |opcode: u8, base: u8| {
        base == SP_ALONE || base & 7 == 4 && matches!(opcode, 0x89 | 0x11 | 0x29 | 0x7f | 0xd6)
    };
    (0..code.len()).any(|at| match code[at..] {
        // `mov r, rsp` in its two encodings, and `lea r, [rsp + ...]`.
        [0x48 | 0x49, 0x89, 0xe0..=0xe7, ..] => true,
        [0x48 | 0x4c, 0x8b, operands, ..] if operands & 0xc7 == 0xc4 => true,
        [0x8d, operands, base, ..] if operands & 7 == 4 && base & 7 == 4 => true,
        // Offsets of one byte and of four.
        [opcode, operands, base, 0x80..=0xff, ..] if operands & 0xc7 == 0x44 => {
            is_from_sp(opcode, base)
        }
        [opcode, operands, base, _, 0xff, 0xff, 0xff, ..] if operands & 0xc7 == 0x84 => {
            is_from_sp(opcode, base)
        }
        _ => false,
    })
}

/// The number of the system call with which `code` ends, if the instruction before loads it.
pub fn loads_syscall_number(code: [u8; 8]) -> Option<usize> {
    let number = match code {
        [_, 0xb8, low, high, 0, 0, 0x0f, 0x05] => u16::from_le_bytes([low, high]),
        [.., 0x31, 0xc0, 0x0f, 0x05] => 0,
        _ => return None,
    };
    Some(number.into())
}

/// Whether `code`, which ends with a system call, loads this number for it a few instructions before.
/// Only bytes that cannot be a call, a jump, a return or another system call may lie in between.
pub fn loads_earlier(code: &[u8], number: u32) -> bool {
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
pub fn passes_on_stack(code: &[u8], constant: usize) -> bool {
    let whole = (constant as u32).to_le_bytes();
    (0..code.len()).any(|at| match &code[at..] {
        [0x6a, short @ ..0x80, ..] => usize::from(*short) == constant,
        // `push` with four bytes, and `mov [rsp]`.
        [0x68, rest @ ..] | [0x48, 0xc7, 0x04, 0x24, rest @ ..] => rest.starts_with(&whole),
        _ => false,
    })
}

/// What the kernel passes to a signal handler.
#[repr(transparent)]
pub struct SignalContext(libc::ucontext_t);

const SYSCALL_LENGTH: usize = 2;
/// Where the vector registers start in a saved extended state, and where its software bytes are.
pub const VECTORS_OFFSET: usize = 160;
const SOFTWARE_BYTES: usize = 464;

impl SignalContext {
    fn get(&self, register: libc::c_int) -> usize {
        self.0.uc_mcontext.gregs[register as usize] as usize
    }

    fn set(&mut self, register: libc::c_int, value: usize) {
        self.0.uc_mcontext.gregs[register as usize] = value as i64;
    }

    pub fn pc(&self) -> usize {
        self.get(libc::REG_RIP)
    }

    pub fn set_pc(&mut self, pc: usize) {
        self.set(libc::REG_RIP, pc);
    }

    pub fn registers(&self) -> Registers {
        use libc::*;
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Registers(order.map(|register| self.get(register)))
    }

    /// Where the kernel saved the vector registers.
    pub fn vectors(&self) -> Span {
        const XSTATE_MAGIC: u32 = 0x4650_5853;
        let state = self.0.uc_mcontext.fpregs as usize;
        if state == 0 {
            return 0..0;
        }
        // SAFETY: the legacy area is 512 bytes long and ends with the software bytes.
        let software = unsafe { &*((state + SOFTWARE_BYTES) as *const [u32; 5]) };
        let extended = software[0] == XSTATE_MAGIC;
        let size = if extended { software[4] as usize } else { 416 };
        state + VECTORS_OFFSET..state + size
    }

    /// Whether the signal arrived in, or right after, a system call.
    pub fn in_syscall(&self) -> bool {
        self.registers().in_syscall()
    }

    pub fn syscall_was_interrupted(&self) -> bool {
        self.get(libc::REG_RCX) == self.pc() && self.get(libc::REG_RAX) == -libc::EINTR as usize
    }

    pub fn restart_syscall(&mut self, number: usize) {
        self.set(libc::REG_RAX, number);
        self.set_pc(self.pc() - SYSCALL_LENGTH);
    }

    /// If the call is a sleep, has it ask for only the time that was left when it is restarted. The
    /// caller must not need the register again, which libc does not.
    pub fn sleep_only_remainder(&mut self, number: usize) {
        let is_relative = self.get(libc::REG_RSI) as i32 & libc::TIMER_ABSTIME == 0;
        let (request, remainder) = match number as libc::c_long {
            libc::SYS_nanosleep => (libc::REG_RDI, libc::REG_RSI),
            libc::SYS_clock_nanosleep if is_relative => (libc::REG_RDX, libc::REG_R10),
            _ => return,
        };
        if self.get(remainder) != 0 {
            self.set(request, self.get(remainder));
        }
    }

    /// Whether the thread returns to a mask that has this signal.
    pub fn blocks(&self, signal: i32) -> bool {
        // SAFETY: the set is valid, and the kernel's part of it holds every signal.
        unsafe { libc::sigismember(&raw const self.0.uc_sigmask, signal) == 1 }
    }

    /// Takes a signal out of the mask that the thread returns to. `sigsuspend` and its kin let a
    /// signal in for one delivery only.
    pub fn unblock(&mut self, signal: i32) {
        // SAFETY: the set is valid, and the kernel's part of it holds every signal.
        unsafe { libc::sigdelset(&raw mut self.0.uc_sigmask, signal) };
    }

    pub fn fail_syscall(&mut self, errno: i32) {
        self.set(libc::REG_RAX, -errno as usize);
    }
}

/// What `PTRACE_GETREGS` fills in.
#[repr(transparent)]
pub struct TracedRegisters(libc::user_regs_struct);

/// The register set that holds the vector registers.
pub const VECTOR_REGISTER_SETS: [usize; 2] = [0x202, libc::NT_PRFPREG as usize];

impl TracedRegisters {
    pub fn zeroed() -> Self {
        // SAFETY: the structure is all integers.
        Self(unsafe { std::mem::zeroed() })
    }

    pub fn registers(&self) -> Registers {
        let r = &self.0;
        let order = [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15, r.rip,
        ];
        Registers(order.map(|value| value as usize))
    }

    pub fn thread_pointer(&self) -> usize {
        self.0.fs_base as usize
    }

    pub fn in_syscall(&self) -> bool {
        self.0.orig_rax as i64 >= 0
    }

    /// Some calls, `epoll_wait` among them, fail with `EINTR` when a tracer stops them. This
    /// asks the kernel to restart such a call unless a real handler runs. Returns whether it did.
    pub fn undo_interruption(&mut self) -> bool {
        const ERESTARTNOHAND: i64 = 514;
        let interrupted = self.in_syscall()
            && self.0.rax as i64 == -i64::from(libc::EINTR)
            && self.0.orig_rax as i64 != libc::SYS_close;
        if interrupted {
            self.0.rax = -ERESTARTNOHAND as u64;
        }
        interrupted
    }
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
