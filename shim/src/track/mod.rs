//! What the program holds: its blocks, its threads' stacks and the mappings that are not its own.

pub mod alias;
pub mod allocator;
mod bins;
mod clear;
pub mod device;
pub mod errors;
pub mod gaps;
pub mod host;
pub mod hot;
pub mod ignored;
pub mod mappings;
mod quarantine;
pub mod table;
pub mod thread;
pub mod thread_stacks;
#[allow(dead_code)]
pub mod watch;

use crate::sys::lock::RawLock;

/// This layer's locks, outermost first. They guard all that a check reads and that can change.
pub fn locks() -> [&'static RawLock; 5] {
    [
        device::ledger::lock(),
        thread_stacks::lock(),
        mappings::lock(),
        errors::lock(),
        ignored::lock(),
    ]
}
