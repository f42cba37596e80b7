//! Has `exit` and `quick_exit` end with a check. Runs at start-up and in exit handlers.

use super::check::{self, Requester};
use super::{process, turn};
use crate::glibc::handlers;
use crate::sys::kernel;
use leakshim_schema::Ending;
use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn fcloseall() -> c_int;
}

/// Several threads may call `exit` at once. Each takes the next handler off glibc's list, and one that
/// finds the list empty ends the process, even in the middle of another's check. So our handler
/// registers itself again at once, and these spare copies cover the moment before it has.
const SPARE_HANDLERS: usize = 8;

/// Handlers run newest first, and ours are the oldest: they follow every library's destructors.
pub fn start() {
    for _ in 0..SPARE_HANDLERS {
        add_exit_handler();
        add_quick_exit_handler();
    }
}

fn add_exit_handler() {
    handlers::at_exit(after_exit_handlers);
}

fn add_quick_exit_handler() {
    handlers::at_quick_exit(after_quick_exit_handlers);
}

/// Returns whether this is a `vfork` child, which is using up its parent's handlers.
fn check_at_end(status: c_int, put_back: fn()) -> bool {
    let is_vfork_child = !process::owns_its_memory();
    if is_vfork_child || !turn::has_ended() {
        put_back();
    }
    check::at_end(Ending::Exit(status & 0xff), Requester::ExitHandler);
    is_vfork_child
}

extern "C" fn after_exit_handlers(status: c_int, _: *mut c_void) {
    crate::diagnostics::growth::survey::note_exit_handlers();
    if check_at_end(status, add_exit_handler) {
        // SAFETY: this is the flush with which `exit` would have gone on.
        unsafe { fcloseall() };
        kernel::exit(status);
    }
}

extern "C" fn after_quick_exit_handlers(_: *mut c_void, status: c_int) {
    if check_at_end(status, add_quick_exit_handler) {
        kernel::exit(status);
    }
}
