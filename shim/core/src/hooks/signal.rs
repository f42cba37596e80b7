//! Keeps the shim's signal handlers out of the program's sight. May run in a signal handler and in
//! a `vfork` child.

use crate::glibc::next::Next;
use crate::lifecycle::{self, fatal_signals};
use crate::sys::signal::Action;

static SIGACTION: Next = Next::new(c"sigaction");
static SIGNAL: Next = Next::new(c"signal");
static BSD_SIGNAL: Next = Next::new(c"bsd_signal");
static SYSV_SIGNAL: Next = Next::new(c"sysv_signal");
/// What `signal` becomes in strict ISO C.
static ISO_SIGNAL: Next = Next::new(c"__sysv_signal");
static SIGSET: Next = Next::new(c"sigset");

pub(super) static NEXT: &[&Next] = &[
    &SIGACTION,
    &SIGNAL,
    &BSD_SIGNAL,
    &SYSV_SIGNAL,
    &ISO_SIGNAL,
    &SIGSET,
];

fn show(action: Action, to: &mut libc::sigaction) {
    to.sa_sigaction = action.handler;
    to.sa_flags = action.flags as i32;
    // SAFETY: a restorer is null or a function, and the kernel's mask is the first word of libc's.
    unsafe {
        to.sa_restorer = std::mem::transmute::<usize, Option<extern "C" fn()>>(action.restorer);
        (&raw mut to.sa_mask).cast::<u64>().write(action.mask);
    }
}

pub unsafe extern "C" fn sigaction(
    signal: i32,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> i32 {
    lifecycle::start();
    // SAFETY: the program's own call, which fills in `old` if it succeeds.
    unsafe {
        let status = SIGACTION.call([signal as usize, new as usize, old as usize]) as i32;
        if status == 0
            && let Some(old) = old.as_mut()
            && let Some(theirs) = fatal_signals::hidden_behind(signal, old.sa_sigaction)
        {
            show(theirs, old);
        }
        if status == 0 && !new.is_null() {
            fatal_signals::action_changed(signal);
        }
        status
    }
}

macro_rules! handler_setters {
    ($($name:ident => $next:ident),*) => {$(
        pub unsafe extern "C" fn $name(signal: i32, handler: usize) -> usize {
            // SAFETY: the program's own call.
            unsafe { set_handler(&$next, signal, handler) }
        }
    )*};
}

handler_setters!(signal => SIGNAL, bsd_signal => BSD_SIGNAL, sysv_signal => SYSV_SIGNAL,
    __sysv_signal => ISO_SIGNAL, sigset => SIGSET);

unsafe fn set_handler(next: &Next, signal: i32, handler: usize) -> usize {
    lifecycle::start();
    // SAFETY: the program's own call.
    let old = unsafe { next.call([signal as usize, handler]) };
    let shown = fatal_signals::hidden_behind(signal, old).map_or(old, |theirs| theirs.handler);
    fatal_signals::action_changed(signal);
    shown
}
