//! What the operating system hands out: the program's own mappings, its joinable threads and its
//! file descriptors. Runs in their hooks, which ask `lock::may_record` first, and in a check.
//!
//! The kernel can take any of these back by a call that the shim does not see. So a record is only
//! a claim, which a check compares with what the kernel says (`scan/system.rs`).

pub mod descriptors;
pub mod mappings;
mod record;
pub mod threads;

pub use record::{Detail, OpenedBy, Record};

use crate::ledger::Totals;
use crate::sys::lock::RawLock;
use leakshim_schema::Space;
use record::LEDGER;

/// Outermost first.
pub fn locks() -> [&'static RawLock; 2] {
    [mappings::lock(), LEDGER.lock()]
}

/// In a forked child. The parent reports what it had at the fork.
pub fn abandon() {
    if LEDGER.is_in_use() {
        mappings::abandon();
        LEDGER.abandon();
    }
    descriptors::note_inherited();
}

/// For a check: every record, and the totals by space. `None` if it could not freeze the ledger.
pub fn records() -> Option<(Vec<Record>, [Totals; Space::ALL.len()])> {
    match LEDGER.is_in_use() {
        true => LEDGER.read_frozen(|all| (all.blocks().collect(), all.totals)),
        false => Some(Default::default()),
    }
}
