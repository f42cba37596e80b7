//! x86-64. All of it may run inside malloc, in a signal handler and with threads stopped.

mod client_requests;
mod features;
mod frames;
mod interrupted;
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
pub const ADDRESS_BITS: u32 = 47;
/// A call pushes its return address, which so lies just below the callee's CFA.
pub const HAS_LINK_REGISTER: bool = false;
/// There is no pointer authentication.
pub const MAY_SIGN_RETURN_ADDRESSES: bool = false;
/// A call is at least two bytes long, so this many low bits tell no two call sites apart.
pub const CALL_SITE_SHIFT: u32 = 1;
/// Static TLS lies below the thread pointer, and glibc's record of the thread at it.
pub const TLS_IS_ABOVE: bool = false;
/// The relocation of a call through the PLT.
pub const CALL_RELOCATION: u32 = 7;
/// The relocations that store a symbol's address: in data, in the GOT, and for a call.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, CALL_RELOCATION];
