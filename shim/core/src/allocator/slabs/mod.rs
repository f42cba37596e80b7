//! The shim's own heap for small blocks. May run inside malloc.
//!
//! ```text
//! cache    each thread's free slots, which need no lock
//! arena    the slabs that are in use, behind one lock for a few threads
//! pool     the empty slabs, and the memory for records
//! slab     64 KiB of equal slots, with a record for each that lies elsewhere
//! region   the one range of addresses that all slabs lie in
//! ```
//!
//! Nothing that the allocator relies on lies in or beside a block, so no fault of the program's can
//! damage it.

mod arena;
mod cache;
mod class;
mod pool;
mod region;
mod slab;
#[cfg(test)]
mod tests;
pub mod youth;

use crate::sys::{kernel, lock};
pub use arena::{bytes_handed_out, give_back_one, locks};
pub use cache::Cache;
pub use class::{Class, MAX_SIZE};
pub use pool::{bytes_in_slabs, idle_bytes, release_idle};
pub use region::{contains, own_spans, span, stop_growing};
pub use slab::{GUARD, Slab, Slot};

/// Makes room for the heap. Returns false if the system has none.
pub fn start() -> bool {
    pool::start()
}

/// Gives the kernel every slab that has no block, as `malloc_trim` asks. Under `ulimit -v` their
/// addresses go back too, as far as they end the heap. Returns whether there was any.
pub fn trim(cache: Option<&Cache>) -> bool {
    cache.inspect(|cache| cache.empty());
    let is_limited = kernel::limits(libc::RLIMIT_AS)[0] != usize::MAX;
    release_idle(usize::MAX)
        | (is_limited && !span().is_empty() && lock::may_lock() && pool::shrink())
}
