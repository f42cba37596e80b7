//! Keeps the shim's own work on the device apart from the program's stream captures. Runs in the
//! driver hooks, with none of our locks held.
//!
//! Waiting for a context would ruin a capture in it, and so would many other calls. So the shim works
//! on the device only with a [`Permit`], and none is given out during a capture. A capture that is
//! about to begin, or a context that is about to end, first waits for those that are out.

use crate::sys::atomic::AtomicUsize;
use crate::sys::kernel;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Captures that have begun, or are about to, and have not ended.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static PERMITS: AtomicUsize = AtomicUsize::new(0);

pub fn any_capture() -> bool {
    CAPTURES.load(SeqCst) != 0
}

pub(super) fn count_begin() {
    CAPTURES.fetch_add(1, SeqCst);
    await_permits();
}

pub(super) fn count_end() {
    CAPTURES.fetch_sub(1, SeqCst);
}

pub struct Permit(());

impl Permit {
    /// `None` during a capture.
    pub fn take() -> Option<Self> {
        PERMITS.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !any_capture())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        PERMITS.fetch_sub(1, SeqCst);
    }
}

/// Lets other threads finish their work on the device. One may be waiting for a kernel that waits
/// for this thread, so there is a limit.
pub fn await_permits() {
    kernel::wait_until(Duration::from_secs(10), || PERMITS.load(SeqCst) == 0);
}
