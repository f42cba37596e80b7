//! The kernel, ELF and the processor, reached without the program's allocator.

pub mod append_list;
pub mod arch;
pub mod atomic;
pub mod descriptors;
pub mod elf;
pub mod file;
pub mod heap;
pub mod kernel;
pub mod lock;
pub mod mask;
pub mod memory;
pub mod pages;
pub mod patch;
pub mod peek;
pub mod procfs;
pub mod request_codes;
pub mod shared_map;
pub mod signal;
pub mod socket;
pub mod spans;
pub mod sparse;
pub mod stderr;
#[cfg(test)]
pub mod testing;
pub mod tls;

/// A range of addresses.
pub type Span = std::ops::Range<usize>;

pub const WORD: usize = size_of::<usize>();
