//! What the CUDA driver has handed out: device memory, pinned memory and handles. Runs in the
//! driver hooks, never inside malloc.

pub mod block;
pub mod contexts;
pub mod driver;
pub mod graphs;
pub mod guards;
pub mod ledger;
pub mod misuse;
pub mod queries;
pub mod sparse_arrays;
pub mod teardown;

use crate::sys::elf::Object;
use crate::sys::{loader, tls};
use leakshim_schema::Nvidia;

/// Whether a thread or a mapping that the code at `caller` is making is NVIDIA's.
pub fn is_nvidias_call(caller: usize) -> bool {
    let is_nvidias = |object: &Object| Nvidia::of(object.path()).is_some();
    tls::IN_DRIVER.get() != 0 || loader::locate(caller).is_some_and(is_nvidias)
}
