//! The endings that run no exit handlers. May run in a signal handler and in a `vfork` child.

use crate::glibc::next::Next;
use crate::lifecycle;
use crate::lifecycle::check::{self, Requester};
use crate::sys::arch::Call;
use crate::sys::file;
use crate::sys::kernel::{self, Errno};
use leakshim_schema::Ending;
use std::ffi::c_int;

static EXIT: Next = Next::new(c"_exit");
static C_EXIT: Next = Next::new(c"_Exit");
static DAEMON: Next = Next::new(c"daemon");

pub(super) static NEXT: &[&Next] = &[&EXIT, &C_EXIT, &DAEMON];

pub extern "C" fn exit_now(call: &mut Call) -> usize {
    lifecycle::start();
    check::at_end(
        Ending::Exit(call.arguments[0] as i32 & 0xff),
        Requester::Hook,
    );
    EXIT.address()
}

/// libc's own ends the parent without passing a hook, and nothing shows whether its fork succeeded.
/// So this one takes the steps that the manual describes, through the shim's `fork` and `_exit`.
pub extern "C" fn daemon(keeps_directory: c_int, keeps_streams: c_int) -> c_int {
    // SAFETY: these calls take numbers and constant paths.
    unsafe {
        match libc::fork() {
            -1 => return -1,
            0 => {}
            _ => libc::_exit(0),
        }
        if libc::setsid() == -1 {
            return -1;
        }
        if keeps_directory == 0 {
            libc::chdir(c"/".as_ptr());
        }
    }
    let outcome = match keeps_streams {
        0 => file::point_standard_streams_at_null(),
        _ => Ok(()),
    };
    outcome.map_or_else(
        |Errno(number)| {
            kernel::set_errno(number);
            -1
        },
        |()| 0,
    )
}
