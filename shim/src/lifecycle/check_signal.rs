//! Answers `LEAKSHIM_SIGNAL` with a snapshot, and hides the interruption from the program. Runs in
//! a signal handler.

use super::check::{self, Refusal, Requester};
use crate::config;
use crate::scan::runtime;
use crate::sys::arch::SignalContext;
use crate::sys::signal::{self, Action, LAST_SIGNAL};
use crate::sys::stderr::Line;
use crate::sys::{WORD, kernel};
use leakshim_schema::Reason;

pub fn is(signal: i32) -> bool {
    config::get().signal == Some(signal)
}

/// Returns whether to go on to the program's own handler, if it `has_handler`.
pub fn answer(info: &libc::siginfo_t, context: &mut SignalContext, has_handler: bool) -> bool {
    let is_retry = signal::acknowledge_late(info);
    let outcome = check::snapshot(
        &Reason::Signal(info.si_signo),
        Requester::Signal(context),
        &|_| {},
    );
    // The thread cannot leave the lock that it holds until this handler has returned.
    if outcome == Err(Refusal::NotNow) && signal::send_later(info.si_signo).is_err() {
        Line::new(format_args!(
            "no snapshot: the signal came at a bad moment; send it again"
        ))
        .print();
    }
    let is_for_program = has_handler && !is_retry;
    if !is_for_program && context.syscall_was_interrupted() {
        resume_syscall(context);
    }
    is_for_program
}

/// `SA_RESTART` does not cover sleeping, polling and waiting with a time limit.
fn resume_syscall(context: &mut SignalContext) {
    let code = context.pc() - WORD;
    // SAFETY: the kernel has just read these bytes, which are of code that is running.
    let code = kernel::is_readable(code).then(|| unsafe { *(code as *const [u8; WORD]) });
    let Some(number) = code.and_then(SignalContext::syscall_ending) else {
        return;
    };
    let cannot_be_repeated = [libc::SYS_close, libc::SYS_connect].contains(&(number as _));
    if cannot_be_repeated || is_handler_due(context) {
        return;
    }
    if number as libc::c_long == libc::SYS_clock_nanosleep
        && runtime::libc_span().contains(&context.pc())
    {
        context.sleep_only_remainder();
    }
    context.restart_syscall(number);
}

/// A signal that came during the check would have interrupted the call, and still must.
fn is_handler_due(context: &SignalContext) -> bool {
    let pending = signal::pending();
    (1..=LAST_SIGNAL).any(|other| {
        pending & signal::bit(other) != 0
            && !is(other)
            && !context.blocks(other)
            && !matches!(
                Action::current(other).handler,
                libc::SIG_DFL | libc::SIG_IGN
            )
    })
}
