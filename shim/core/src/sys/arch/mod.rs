//! Everything that is specific to one processor.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("leakshim supports x86-64 Linux with glibc");

mod page;
mod x86_64;

pub use page::*;
pub use x86_64::*;
