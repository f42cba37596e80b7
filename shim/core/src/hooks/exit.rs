//! The two ways into the exit handlers: calling `exit`, and returning from `main`, after which libc
//! calls `exit` without passing a hook. May run in a signal handler and in a `vfork` child.

use crate::config;
use crate::diagnostics::growth::watcher;
use crate::glibc::next::Next;
use crate::lifecycle::{self, diagnostics};
use crate::sys::arch::{Call, call_and_then};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static EXIT: Next = Next::new(c"exit");
static START_MAIN: Next = Next::new(c"__libc_start_main");

pub(super) static NEXT: &[&Next] = &[&EXIT];

pub extern "C" fn exit(_: &mut Call) -> usize {
    lifecycle::start();
    diagnostics::before_exit();
    EXIT.address()
}

static MAIN: AtomicUsize = AtomicUsize::new(0);

pub extern "C" fn start_main(call: &mut Call) -> usize {
    lifecycle::start();
    if config::get().growth || config::get().resident {
        MAIN.store(call.arguments[0], Relaxed);
        call.arguments[0] = around_main as *const () as usize;
    }
    START_MAIN.address()
}

#[unsafe(naked)]
extern "C" fn around_main() {
    extern "C" fn before_main() {
        watcher::end_warm_up(false);
    }
    extern "C" fn after_main(status: i32) -> i32 {
        diagnostics::before_exit();
        status
    }
    call_and_then!(before_main, MAIN, after_main)
}
