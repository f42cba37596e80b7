//! What the shared library's exports lead to. Each hook starts the shim if need be, and calls the
//! layers below.
//!
//! A hook is reached only through its stub, so the contract of an `unsafe` one is that of the C
//! function which it stands in for.
#![allow(clippy::missing_safety_doc)]

pub mod api;
mod client_requests;
pub mod constructor;
pub mod context;
pub mod cuda;
pub mod cupy;
pub mod cxx;
pub mod descriptors;
pub mod dl;
pub mod exec;
pub mod exit;
pub mod locking;
pub mod lsan;
pub mod malloc;
pub mod mapping;
pub mod pools;
pub mod process;
mod python;
pub mod signal;
pub mod statistics;
pub mod thread;
pub mod torch;
pub mod unwind_tables;
