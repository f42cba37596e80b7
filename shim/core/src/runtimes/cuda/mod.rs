//! What the CUDA driver has handed out: device memory, pinned memory and handles. Runs in the
//! driver hooks, never inside malloc.

pub mod block;
pub mod captures;
pub mod contexts;
pub mod driver;
pub mod graphs;
pub mod guards;
pub mod inventory;
pub mod misuse;
pub mod padding;
pub mod pools;
pub mod queries;
pub mod records;
pub mod sparse_arrays;
pub mod teardown;

use crate::sys::lock::RawLock;
use guards::{quarantine, unchecked};
use records::LEDGER;

/// Outermost first.
pub fn locks() -> [&'static RawLock; 6] {
    [
        sparse_arrays::lock(),
        LEDGER.lock(),
        contexts::lock(),
        graphs::lock(),
        quarantine::lock(),
        unchecked::lock(),
    ]
}

/// In a forked child, where the driver refuses every call.
pub fn abandon() {
    sparse_arrays::abandon();
    LEDGER.abandon();
    contexts::abandon();
    graphs::abandon();
    pools::abandon();
    quarantine::abandon();
    unchecked::abandon();
}
