//! Keeps a value in a register. May run anywhere.

use std::arch::asm;

/// Returns `address`, which the compiler must have in a register here and cannot work out again later.
/// A check that interrupts the shim then sees the block that it is handling as held.
#[inline(always)]
pub fn materialize(mut address: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(reg) address, options(nostack, preserves_flags)) };
    address
}
