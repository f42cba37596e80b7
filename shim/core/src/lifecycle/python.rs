//! The start of a Python script, and its end. Runs in the interpreter's main thread, with the GIL.

use super::check::{self, Requester};
use crate::config;
use crate::diagnostics::growth::{survey, watcher};
use crate::gaps::Gap;
use crate::python::frames;
use crate::runtimes;
use crate::scan::{self, Subject, classify};
use crate::threads::thread;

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
    // If this is refused, the last check judges by reference counts alone.
    let _ = check::with_threads_stopped(Requester::Hook, &|world| {
        let sites = check::sites();
        if config::get().growth && !survey::is_settled() {
            survey::settle(&world, &sites);
        }
        let inventory = runtimes::inventory().unwrap_or_default();
        if let Some(mappings) = scan::read_mappings()
            .ok()
            .filter(|_| !Gap::HiddenAllocator.is_open())
        {
            let note = classify::note_unreached_objects;
            let _ = Subject::examine(&world, &mappings, &sites, inventory.as_ref(), note);
        }
    });
    frames::close(
        thread::all().map(|thread| thread.python),
        thread::are_several(),
    );
}
