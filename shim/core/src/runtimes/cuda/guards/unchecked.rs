//! Buffers whose guards or poison could not be placed or read back. Runs in the driver hooks; a
//! check reads the list frozen.

use crate::runtimes::cuda::block::Block;
use crate::runtimes::cuda::driver::Status;
use crate::sys::lock::{Lock, RawLock};
use crate::unwind::SiteId;
use std::collections::BTreeMap;

/// Why a buffer was left unchecked.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum SkipReason {
    Capture,
    NoRoom,
    /// The driver has no way to fill memory, or none to read it.
    Unsupported,
    Driver(u32),
    /// No check had come by the time of the dump.
    Pending,
}

impl From<Status> for SkipReason {
    fn from(status: Status) -> Self {
        match status {
            Status::CAPTURING => Self::Capture,
            Status::UNSUPPORTED => Self::Unsupported,
            _ => Self::Driver(status.0),
        }
    }
}

impl SkipReason {
    pub fn reason(self) -> String {
        match self {
            Self::Capture => "a stream capture was under way".into(),
            Self::NoRoom => "the device had no room for guards".into(),
            Self::Unsupported => "the driver cannot fill and read device memory".into(),
            Self::Driver(status) => format!("the driver failed with error {status}"),
            Self::Pending => "the process ended before their turn".into(),
        }
    }
}

/// Counts of buffers, by their stack.
pub type Unchecked = BTreeMap<(SiteId, SkipReason), u64>;

static UNCHECKED: Lock<Unchecked> = Lock::new(BTreeMap::new());

pub fn lock() -> &'static RawLock {
    UNCHECKED.raw()
}

pub fn leave_unchecked(block: &Block, reason: SkipReason) {
    *UNCHECKED.lock().entry((block.site, reason)).or_default() += 1;
}

/// For a check. `None` if it could not freeze the list.
pub fn all() -> Option<Unchecked> {
    UNCHECKED.frozen().map(|all| all.clone())
}

pub fn abandon() {
    UNCHECKED.abandon(BTreeMap::new());
}
