//! Handlers for `exit` and `fork` that last as long as the process. Runs at start-up and in exit
//! handlers.
//!
//! `atexit` and `pthread_atfork` would tie a handler to the shim's own library, and glibc would drop
//! it with that library's destructors, long before the end.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub type ExitHandler = extern "C" fn(status: c_int, *mut c_void);
pub type QuickExitHandler = extern "C" fn(*mut c_void, status: c_int);
pub type ForkHandler = extern "C" fn();

unsafe extern "C" {
    fn on_exit(handler: ExitHandler, argument: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: QuickExitHandler, module: *mut c_void) -> c_int;
    fn __register_atfork(
        prepare: ForkHandler,
        parent: ForkHandler,
        child: ForkHandler,
        module: *mut c_void,
    ) -> c_int;
}

pub fn at_exit(handler: ExitHandler) {
    // SAFETY: the shim is never unloaded.
    unsafe { on_exit(handler, null_mut()) };
}

pub fn at_quick_exit(handler: QuickExitHandler) {
    // SAFETY: the shim is never unloaded.
    unsafe { __cxa_at_quick_exit(handler, null_mut()) };
}

pub fn at_fork(prepare: ForkHandler, parent: ForkHandler, child: ForkHandler) {
    // SAFETY: the shim is never unloaded.
    unsafe { __register_atfork(prepare, parent, child, null_mut()) };
}
