//! The endings that run no exit handlers. May run in a signal handler and in a `vfork` child.

use crate::lifecycle::check::{self, Requester};
use crate::lifecycle::{self, fork};
use crate::sys::arch::{Call, export_observed};
use crate::sys::next::Next;
use leakshim_schema::Ending;
use std::sync::atomic::Ordering::Relaxed;

static EXIT: Next = Next::new(c"_exit");
static C_EXIT: Next = Next::new(c"_Exit");
static DAEMON: Next = Next::new(c"daemon");

pub static NEXT: &[&Next] = &[&EXIT, &C_EXIT, &DAEMON];

export_observed!("_exit", exit_now);
export_observed!("_Exit", exit_now);
export_observed!("daemon", daemon);

extern "C" fn exit_now(call: &mut Call) -> usize {
    lifecycle::start();
    check::at_end(
        Ending::Exit(call.arguments[0] as i32 & 0xff),
        Requester::Hook,
    );
    EXIT.address()
}

extern "C" fn daemon(_: &mut Call) -> usize {
    lifecycle::marks::note(leakshim_schema::marks::Event::Daemon);
    fork::IS_DAEMONISING.store(true, Relaxed);
    DAEMON.address()
}
