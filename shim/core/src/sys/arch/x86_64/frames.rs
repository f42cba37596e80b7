//! What an unwinder must know beyond the tables. May run anywhere.

use super::registers::Registers;
use crate::sys::WORD;
use crate::sys::memory::Memory;

/// The bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: usize = 128;

pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// glibc has full tables for the code that a signal handler returns to.
#[inline(always)]
pub fn is_bare_signal_return(_pc: usize, _: &impl Memory) -> bool {
    false
}

impl Registers {
    #[inline(always)]
    pub fn beyond_bare_signal_return(&self, _: &impl Memory) -> Option<Self> {
        None
    }

    /// The return address and the caller's stack pointer, for a function that has just been called.
    pub fn on_entry(&self, stack: &impl Memory) -> Option<(usize, usize)> {
        Some((stack.word(self.sp())?, self.sp() + WORD))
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
