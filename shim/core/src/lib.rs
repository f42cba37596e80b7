//! All the logic of `libleakshim.so`, which records allocations in an unmodified program and finds
//! the lost ones. The shared library itself has only the exports, which lead to [`hooks`].
//!
//! The modules are layers, listed from the top: each uses only those below it. Every module's
//! header says where its code may run. `docs/architecture.md` has a diagram, a glossary and the
//! reasons for the design.

pub mod hooks;

mod lifecycle;

mod dump;

mod diagnostics;

mod scan;

mod runtimes;

mod ledger;

mod heap;

mod events;

mod threads;

mod python;

mod allocator;

mod unwind;

mod mappings;

mod gaps;

mod config;

mod glibc;

mod sys;

pub use sys::arch::NUMBERED_STUB_SIZE;
pub use sys::heap::PrivateHeap;

/// The dump format that this library writes.
pub const FORMAT_VERSION: u32 = leakshim_schema::FORMAT_VERSION;
