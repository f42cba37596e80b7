//! Has `exit` and `quick_exit` end with a check. Runs at start-up and in exit handlers.

use super::check::{self, Requester};
use leakshim_schema::Ending;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(
        handler: extern "C" fn(*mut c_void, c_int),
        module: *mut c_void,
    ) -> c_int;
}

/// Handlers run newest first, and ours are the oldest: they follow every library's destructors.
pub fn start() {
    // SAFETY: the handlers last as long as the process.
    unsafe {
        // A second thread that calls `exit` during the check meets the spare and waits there.
        // It would otherwise find no handler left, and end the process without a dump.
        for _ in 0..3 {
            on_exit(after_exit_handlers, null_mut());
        }
        __cxa_at_quick_exit(after_quick_exit_handlers, null_mut());
    }
}

extern "C" fn after_exit_handlers(status: c_int, _: *mut c_void) {
    crate::scan::growth::note_exit_handlers();
    check::at_end(Ending::Exit(status & 0xff), Requester::ExitHandler);
}

extern "C" fn after_quick_exit_handlers(_: *mut c_void, status: c_int) {
    check::at_end(Ending::Exit(status & 0xff), Requester::ExitHandler);
}
