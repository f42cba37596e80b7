//! Begins to count the host's live bytes, however late in the run. May be entered anywhere.

use super::check::{self, Requester};
use crate::heap::host_usage;
use crate::sys::{kernel, lock, procfs};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

static IS_COUNTED: AtomicBool = AtomicBool::new(false);

/// Returns whether they are being counted.
pub fn follow_host() -> bool {
    if !IS_COUNTED.load(Acquire) && lock::may_record() {
        kernel::keeping_errno(|| {
            host_usage::watch_host();
            let is_alone = procfs::thread_count() == Some(1);
            if is_alone
                || check::with_threads_stopped(Requester::Hook, &|_stopped| count_once()).is_err()
            {
                count_once();
            }
        });
    }
    IS_COUNTED.load(Acquire)
}

fn count_once() {
    if !IS_COUNTED.load(Acquire) {
        host_usage::count_host();
        IS_COUNTED.store(true, Release);
    }
}
