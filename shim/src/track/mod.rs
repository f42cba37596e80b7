//! What the program holds: its blocks, its threads' stacks and the mappings that are not its own.

pub mod alias;
pub mod allocator;
mod bins;
pub mod callbacks;
mod clear;
pub mod device;
pub mod errors;
pub mod gaps;
pub mod growth;
pub mod host;
pub mod hot;
pub mod ignored;
pub mod last_holder;
pub mod mappings;
pub mod namespaces;
mod quarantine;
pub mod table;
pub mod thread;
pub mod thread_stacks;
pub mod usage;
pub mod watch;

use crate::sys::lock::RawLock;

/// This layer's locks, outermost first. They guard all that a check reads and that can change.
pub fn locks() -> [&'static RawLock; 7] {
    [
        device::ledger::lock(),
        thread_stacks::lock(),
        mappings::lock(),
        errors::lock(),
        ignored::lock(),
        growth::pressure::lock(),
        growth::timeline::lock(),
    ]
}
