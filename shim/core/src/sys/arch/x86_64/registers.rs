//! Registers, as the unwinder, a signal handler and `ptrace` see them. May run anywhere.

use crate::sys::Span;
use crate::sys::arch::context::SignalContext;
use std::arch::asm;

/// DWARF's numbers for the frame pointer, the stack pointer and the program counter.
pub const FP: usize = 6;
pub const SP: usize = 7;
pub const PC: usize = 16;
/// The column in which unwind tables have the return address.
pub const RETURN_COLUMN: usize = PC;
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

    /// Where the register with this DWARF number is, if it is among these.
    #[inline(always)]
    pub fn index_of(number: u16) -> Option<usize> {
        Some(usize::from(number)).filter(|&index| index < REGISTER_COUNT)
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

    /// The call's first argument is still in its register.
    pub fn restart_syscall(&mut self, number: usize, _first_argument: Option<usize>) {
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

    pub fn fail_syscall(&mut self, errno: i32) {
        self.set(libc::REG_RAX, -errno as usize);
    }
}
