//! What an unwinder must know beyond the tables. May run anywhere.

use super::registers::{LR, PC, Registers, SP};
use crate::sys::WORD;
use crate::sys::memory::Memory;

/// Nothing is kept below the stack pointer.
pub const RED_ZONE: usize = 0;

/// Its tables have an instruction that says whether the return address is signed.
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// Whether a signal handler returns to `pc`, to code that has no table or one that omits most
/// registers. As libgcc does, this goes by the code: `mov x8, #139; svc #0`.
pub fn is_bare_signal_return(pc: usize, memory: &impl Memory) -> bool {
    let instruction = |at: usize| Some((memory.word(at & !(WORD - 1))? >> (at % WORD * 8)) as u32);
    instruction(pc) == Some(0xd280_1168) && instruction(pc + 4) == Some(0xd400_0001)
}

impl Registers {
    /// If these are at such a return, those that the signal interrupted.
    pub fn beyond_bare_signal_return(&self, memory: &impl Memory) -> Option<Self> {
        /// The frame has a `siginfo_t` and a `ucontext_t`.
        const GENERAL: usize = 128 + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.regs);
        /// The first record after the general registers has the vectors, after two words.
        const VECTORS: usize = GENERAL + (35 + 2) * WORD;
        is_bare_signal_return(self.pc(), memory).then_some(())?;
        let word = |start: usize, index: usize| memory.word(self.sp() + start + index * WORD);
        word(GENERAL, PC)?;
        Some(Self::from_parts(
            |number| word(GENERAL, number).unwrap_or(0),
            |index| word(VECTORS, index).unwrap_or(0),
        ))
    }

    /// The return address and the caller's stack pointer, for a function that has just been called.
    pub fn on_entry(&self, _: &impl Memory) -> Option<(usize, usize)> {
        Some((self.0[LR], self.0[SP]))
    }
}

/// There is no red zone.
pub fn may_reach_below_sp(_code: &[u8]) -> bool {
    false
}
