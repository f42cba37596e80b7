//! Keeps the shim whole across `fork`. Runs in fork handlers, which ours are the innermost of.

use super::{locks, process};
use crate::diagnostics::collector;
use crate::events::{callbacks, error_handler, errors};
use crate::glibc::handlers;
use crate::heap::resizing;
use crate::runtimes;
use crate::sys::{lock, procfs};
use crate::threads::{thread, thread_stacks};
use crate::unwind::depot;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static HAD_OTHER_THREADS: AtomicBool = AtomicBool::new(false);

pub fn start() {
    handlers::at_fork(prepare, in_parent, in_child);
}

extern "C" fn prepare() {
    // A signal handler that interrupted the shim cannot wait: the others may be waiting for it.
    let limit = if lock::may_lock() {
        Duration::MAX
    } else {
        Duration::from_millis(100)
    };
    if locks::all().filter(|lock| !lock.freeze(limit)).count() == 0 {
        lock::allow_stealing();
    }
    HAD_OTHER_THREADS.store(
        procfs::thread_count().is_some_and(|count| count > 1),
        Relaxed,
    );
}

extern "C" fn in_parent() {
    lock::thaw_after_fork(locks::all(), false);
}

extern "C" fn in_child() {
    lock::thaw_after_fork(locks::all(), true);
    resizing::forget_other_threads();
    process::become_child();
    thread::keep_only_current();
    callbacks::forget_other_threads();
    collector::forget_other_threads();
    error_handler::forget_taken();
    if !lock::may_lock() {
        return;
    }
    errors::clear();
    runtimes::abandon();
    if HAD_OTHER_THREADS.load(Relaxed) {
        thread_stacks::keep_only_current();
        depot::forget_all();
        process::note_threaded_parent(depot::next_id());
    }
}
