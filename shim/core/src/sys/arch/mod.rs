//! Everything that is specific to one processor. Each has a folder, with the same public names.

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_os = "linux",
    target_env = "gnu",
    target_endian = "little",
    target_pointer_width = "64"
)))]
compile_error!("leakshim supports x86-64 and aarch64 Linux with glibc");

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod context;
mod copy_fault;
mod export_macros;
mod exports;
mod materialize;
mod page;
mod request;
mod tls;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use context::*;
pub use copy_fault::*;
pub use exports::*;
pub use materialize::*;
pub use page::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
