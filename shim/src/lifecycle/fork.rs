//! Keeps the shim whole across `fork`. Runs in fork handlers, which ours are the innermost of.

use super::process;
use crate::scan::sites::FIRST_OWN_STACK;
use crate::sys::lock::{self, RawLock};
use crate::sys::{heap, loader, patch, procfs};
use crate::track::{self, errors, host, thread, thread_stacks};
use crate::unwind::{self, depot};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static HAD_OTHER_THREADS: AtomicBool = AtomicBool::new(false);

/// Every lock of the shim, in the one order in which they may be nested.
pub fn locks() -> impl Iterator<Item = &'static RawLock> {
    track::locks().into_iter().chain(unwind::locks()).chain([
        patch::lock(),
        loader::lock(),
        heap::lock(),
    ])
}

pub fn start() {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        fn __register_atfork(
            prepare: Handler,
            parent: Handler,
            child: Handler,
            module: usize,
        ) -> i32;
    }
    // `pthread_atfork` would name our module, and the handlers would go with its destructors.
    // SAFETY: the handlers last as long as the process.
    unsafe { __register_atfork(prepare, in_parent, in_child, 0) };
}

extern "C" fn prepare() {
    // A signal handler that interrupted the shim cannot wait: the others may be waiting for it.
    let limit = if lock::may_lock() {
        Duration::MAX
    } else {
        Duration::from_millis(100)
    };
    if locks().filter(|lock| !lock.freeze(limit)).count() == 0 {
        lock::start_lending();
    }
    HAD_OTHER_THREADS.store(
        procfs::thread_count().is_some_and(|count| count > 1),
        Relaxed,
    );
}

extern "C" fn in_parent() {
    lock::thaw_after_fork(locks(), false);
}

extern "C" fn in_child() {
    lock::thaw_after_fork(locks(), true);
    host::RESIZES_HELD.store(false, Relaxed);
    process::become_child();
    thread::keep_only_current();
    track::callbacks::forget_other_threads();
    if !lock::may_lock() {
        return;
    }
    errors::clear();
    track::device::ledger::clear();
    if HAD_OTHER_THREADS.load(Relaxed) {
        thread_stacks::keep_only_current();
        depot::forget_all();
        FIRST_OWN_STACK.store(depot::next_id().0, Relaxed);
    }
}
