//! x86-64. All of it may run inside malloc, in a signal handler and with threads stopped.

mod client_requests;
mod memory;
mod registers;
mod stubs;
mod tagged;
mod task;

pub use client_requests::*;
pub use memory::*;
pub use registers::*;
pub use stubs::*;
pub use tagged::*;
pub use task::*;

#[inline(always)]
pub const fn kernels_page_size() -> usize {
    4096
}

/// User addresses fit in this many bits, unless a program asks the kernel for higher ones.
pub const ADDRESS_BITS: u32 = 47;
/// The bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: usize = 128;
/// The relocation of a call through the PLT.
pub const CALL_RELOCATION: u32 = 7;
/// The relocations that store a symbol's address: in data, in the GOT, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, CALL_RELOCATION];
