//! x86-64. All of it may run inside malloc, in a signal handler and with threads stopped.

mod memory;
mod registers;
mod stubs;
mod task;

pub use memory::*;
pub use registers::*;
pub use stubs::*;
pub use task::*;

pub const PAGE: usize = 4096;
/// User addresses fit in this many bits, unless a program asks the kernel for higher ones.
pub const ADDRESS_BITS: u32 = 47;
/// The bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: usize = 128;
