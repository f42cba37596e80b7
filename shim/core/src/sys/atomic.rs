//! The atomics of every file whose protocol is model-checked. `tests/models` compiles those files as
//! they are, with loom's atomics in place of this module. May run anywhere.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};
