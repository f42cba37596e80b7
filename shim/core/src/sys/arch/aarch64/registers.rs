//! Registers, as the unwinder and a signal handler see them. May run anywhere.

use crate::sys::arch::context::SignalContext;
use crate::sys::{Span, WORD, peek};
use std::arch::asm;
use std::mem::offset_of;

/// DWARF's numbers for the frame pointer, the link register, the stack pointer and the program counter.
pub const FP: usize = 29;
pub const LR: usize = 30;
pub const SP: usize = 31;
pub const PC: usize = 32;
/// The column in which unwind tables usually have the return address.
pub const RETURN_COLUMN: usize = LR;
const FIRST_PRESERVED: usize = 19;
/// Where d8 to d15 are kept here.
const D8: usize = PC + 1;
pub const REGISTER_COUNT: usize = D8 + 8;

/// The general registers in DWARF's order, and then d8 to d15. A call preserves those too, and
/// compilers spill pointers into them.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(pub [usize; REGISTER_COUNT]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; _])
    }
}

const SYSCALL: u32 = 0xd400_0001;
pub(super) const SYSCALL_LENGTH: usize = 4;
/// The register with a system call's number.
pub(super) const NUMBER: usize = 8;

fn is_syscall_at(address: usize) -> bool {
    peek::value(address) == Some(SYSCALL)
}

impl Registers {
    /// Those that a call preserves; the rest are zero. They describe the calling function's
    /// frame, and so hold only until it returns.
    #[inline(always)]
    pub fn capture() -> Self {
        let mut registers = Self::default();
        // SAFETY: the stores stay inside `registers`.
        unsafe {
            asm!("stp x19, x20, [x0, #19 * 8]", "stp x21, x22, [x0, #21 * 8]",
                "stp x23, x24, [x0, #23 * 8]", "stp x25, x26, [x0, #25 * 8]",
                "stp x27, x28, [x0, #27 * 8]", "stp x29, x30, [x0, #29 * 8]",
                "mov x1, sp", "adr x2, .", "stp x1, x2, [x0, #31 * 8]",
                "stp d8, d9, [x0, #33 * 8]", "stp d10, d11, [x0, #35 * 8]",
                "stp d12, d13, [x0, #37 * 8]", "stp d14, d15, [x0, #39 * 8]",
                in("x0") &raw mut registers, out("x1") _, out("x2") _,
                options(nostack, preserves_flags));
        }
        registers
    }

    /// From the kernel's array of general registers, and the words of its array of vectors.
    pub(super) fn from_parts(
        general: impl Fn(usize) -> usize,
        vector_word: impl Fn(usize) -> usize,
    ) -> Self {
        Self(std::array::from_fn(|index| match index {
            ..D8 => general(index),
            _ => vector_word(2 * (8 + index - D8)),
        }))
    }

    /// Where the register with this DWARF number is, if it is among these.
    #[inline(always)]
    pub fn index_of(number: u16) -> Option<usize> {
        const DWARF_D8: usize = 72;
        match usize::from(number) {
            number @ ..D8 => Some(number),
            number @ DWARF_D8..80 => Some(D8 + number - DWARF_D8),
            _ => None,
        }
    }

    /// Those that a call preserves; the rest are zero.
    pub fn preserved(mut self) -> Self {
        self.0[..FIRST_PRESERVED].fill(0);
        self.0[LR] = 0;
        self
    }

    /// Of an interrupted thread: whether it was in, or right after, a system call.
    pub fn in_syscall(&self) -> bool {
        is_syscall_at(self.pc().wrapping_sub(SYSCALL_LENGTH)) || is_syscall_at(self.pc())
    }

    pub(super) fn syscall_was_interrupted(&self) -> bool {
        self.0[0] == -libc::EINTR as usize && is_syscall_at(self.pc().wrapping_sub(SYSCALL_LENGTH))
    }

    pub fn sp(&self) -> usize {
        self.0[SP]
    }

    pub fn pc(&self) -> usize {
        self.0[PC]
    }
}

impl SignalContext {
    fn get(&self, number: usize) -> usize {
        let saved = &self.0.uc_mcontext;
        match number {
            SP => saved.sp as usize,
            PC => saved.pc as usize,
            _ => saved.regs[number] as usize,
        }
    }

    fn set(&mut self, number: usize, value: usize) {
        self.0.uc_mcontext.regs[number] = value as u64;
    }

    pub fn pc(&self) -> usize {
        self.get(PC)
    }

    pub fn set_pc(&mut self, pc: usize) {
        self.0.uc_mcontext.pc = pc as u64;
    }

    /// The start of the list of records that follows the general registers.
    fn records(&self) -> usize {
        let end = offset_of!(libc::ucontext_t, uc_mcontext.pstate) + WORD;
        std::ptr::from_ref(self) as usize + end.next_multiple_of(16)
    }

    pub fn registers(&self) -> Registers {
        let vectors = (self.records() + 2 * WORD) as *const usize;
        // SAFETY: the first record always has the 32 vectors, after two words.
        let vector_word = |index| unsafe { vectors.add(index).read() };
        Registers::from_parts(|number| self.get(number), vector_word)
    }

    /// Where the kernel saved the vector registers, SVE's included.
    pub fn vectors(&self) -> Span {
        /// This record has the address of further ones, which follow the list's end.
        const EXTRA: u32 = 0x4558_5401;
        let mut record = self.records();
        loop {
            // SAFETY: each record starts with its kind and its size, and the last with zeroes.
            record = match unsafe { (record as *const [u32; 2]).read() } {
                [0, _] | [_, 0] => return self.records() + 2 * WORD..record,
                // SAFETY: the address follows those two.
                [EXTRA, _] => unsafe { ((record + WORD) as *const usize).read() },
                [_, size] => record + size as usize,
            };
        }
    }

    /// Whether the signal arrived in, or right after, a system call.
    pub fn in_syscall(&self) -> bool {
        self.registers().in_syscall()
    }

    pub fn syscall_was_interrupted(&self) -> bool {
        self.registers().syscall_was_interrupted()
    }

    /// The number of the call that [`Self::syscall_was_interrupted`].
    pub fn interrupted_syscall(
        &self,
        _callers: impl Iterator<Item = (usize, usize)>,
        _is_libcs: fn(usize) -> bool,
    ) -> Option<usize> {
        Some(self.get(NUMBER))
    }

    /// The result has overwritten the call's first argument. Unless the caller has that, only the
    /// calls that can do without it are made again.
    pub fn restart_syscall(&mut self, number: usize, first_argument: Option<usize>) {
        let first_argument = first_argument.or_else(|| match number as libc::c_long {
            // This is `pause`, or a `poll` or `select` that only sleeps.
            libc::SYS_ppoll if self.get(1) == 0 => Some(0),
            libc::SYS_pselect6 if (1..=3).all(|set| self.get(set) == 0) => Some(0),
            libc::SYS_clock_nanosleep => self.clock_of_sleep(),
            _ => None,
        });
        match first_argument {
            Some(argument) if number == self.get(NUMBER) => {
                self.set(0, argument);
                self.set_pc(self.pc() - SYSCALL_LENGTH);
            }
            // Whoever waits on a futex must expect to be woken for no reason.
            _ if number == libc::SYS_futex as usize => self.set(0, 0),
            _ => {}
        }
    }

    /// A length of time is the same on any clock that a program sleeps by. A deadline is taken to be
    /// the time of day if it lies decades after the clock's start.
    fn clock_of_sleep(&self) -> Option<usize> {
        const TWENTY_YEARS: usize = 20 * 365 * 24 * 3600;
        let is_deadline = self.get(1) as i32 & libc::TIMER_ABSTIME != 0;
        match is_deadline && peek::value::<usize>(self.get(2))? > TWENTY_YEARS {
            true => Some(libc::CLOCK_REALTIME as usize),
            false => Some(libc::CLOCK_MONOTONIC as usize),
        }
    }

    /// If the call is a sleep, has it ask for only the time that was left when it is restarted. The
    /// caller must not need the register again, which libc does not.
    pub fn sleep_only_remainder(&mut self, number: usize) {
        let is_relative = self.get(1) as i32 & libc::TIMER_ABSTIME == 0;
        if number == libc::SYS_clock_nanosleep as usize && is_relative && self.get(3) != 0 {
            self.set(2, self.get(3));
        }
    }

    pub fn fail_syscall(&mut self, errno: i32) {
        self.set(0, -errno as usize);
    }
}
