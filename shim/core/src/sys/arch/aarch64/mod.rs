//! aarch64. All of it may run inside malloc, in a signal handler and with threads stopped.

mod client_requests;
mod features;
mod frames;
mod memory;
mod registers;
mod stubs;
mod tagged;
mod task;
mod traced;

pub use client_requests::*;
pub use features::*;
pub use frames::*;
pub use memory::*;
pub use registers::*;
pub use stubs::*;
pub use tagged::*;
pub use task::*;
pub use traced::*;

/// User addresses fit in this many bits, unless a program asks the kernel for higher ones.
pub const ADDRESS_BITS: u32 = 48;
/// A call leaves its return address in a register, which the callee may save anywhere in its frame.
pub const HAS_LINK_REGISTER: bool = true;
/// Code may use pointer authentication.
pub const MAY_SIGN_RETURN_ADDRESSES: bool = true;
/// So many low bits of an address tell no two call sites apart.
pub const CALL_SITE_SHIFT: u32 = 2;
/// Static TLS lies above the thread pointer, and glibc's record of the thread below it.
pub const TLS_IS_ABOVE: bool = true;
/// The relocation of a call through the PLT.
pub const CALL_RELOCATION: u32 = 1026;
/// The relocations that store a symbol's address: in data, in the GOT, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, CALL_RELOCATION];
