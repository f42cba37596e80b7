//! The operating system, the loader and the processor, reached without the program's allocator.

pub mod arch;
pub mod chain;
pub mod elf;
pub mod file;
pub mod heap;
pub mod kernel;
pub mod link_map;
pub mod loader;
pub mod lock;
pub mod mask;
pub mod memory;
pub mod next;
pub mod pages;
pub mod patch;
pub mod peek;
pub mod procfs;
pub mod signal;
pub mod sparse;
pub mod startup;
pub mod stderr;
pub mod tls;

/// A range of addresses.
pub type Span = std::ops::Range<usize>;

pub const WORD: usize = size_of::<usize>();
