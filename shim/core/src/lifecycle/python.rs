//! The start of a Python script, and its end. Runs in the interpreter's main thread, with the GIL.

use super::check::{self, Requester};
use crate::config;
use crate::diagnostics::growth::{survey, watcher};
use crate::python::frames;
use crate::runtimes;
use crate::scan::{Subject, classify, resident};
use crate::sys::kernel;
use crate::threads::thread::{self, Thread};

/// For growth, this is what entering `main` is to a C program.
pub fn begin_script() {
    watcher::end_warm_up(false);
}

/// The teardown frees the variables that grew, and abandons many objects that were in use until now.
/// So this is the moment to see what has grown, and which objects are lost.
pub fn before_teardown() {
    if frames::is_closed() {
        return;
    }
    frames::wipe_dead_frames();
    let me = kernel::tid();
    // If this is refused, the last check judges by reference counts alone.
    let _ = check::with_threads_stopped(Requester::Hook, &|world| {
        resident::settle(&world);
        let sites = check::sites();
        if config::get().growth && !survey::is_settled() {
            survey::settle(&world, &sites);
        }
        let inventory = runtimes::inventory().unwrap_or_default();
        let is_daemon = |thread: &Thread| {
            thread.python.has_run_code() && world.threads.iter().any(|it| it.tid == thread.tid())
        };
        let has_daemons = thread::all().filter(|it| it.tid() != me).any(is_daemon);
        Subject::try_examine(&world, &sites, inventory.as_ref(), |subject| {
            classify::note_unreached_objects(subject, has_daemons)
        });
    });
    frames::close(
        thread::all().map(|thread| thread.python),
        thread::are_several(),
    );
}
