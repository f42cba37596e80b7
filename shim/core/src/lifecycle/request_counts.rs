//! The figures that client requests can ask for. May be entered anywhere.

use crate::sys::lock::{self, Lock, RawLock};
use leakshim_schema::Amount;

/// What the checks so far have found.
#[derive(Clone, Copy, Default)]
pub struct Known {
    /// Those of the last leak check.
    pub leaks: [Amount; 4],
    pub leak_errors: u64,
    pub other_errors: u64,
    /// The total of `events::errors` when the last was counted.
    pub errors_recorded: u64,
}

static KNOWN: Lock<Option<Known>> = Lock::new(None);

pub fn lock() -> &'static RawLock {
    KNOWN.raw()
}

pub fn with_known<T>(action: impl FnOnce(&mut Known) -> T) -> Option<T> {
    lock::may_lock().then(|| action(KNOWN.lock().get_or_insert_default()))
}
