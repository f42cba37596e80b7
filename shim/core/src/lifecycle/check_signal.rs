//! Answers `LEAKSHIM_SIGNAL` with a snapshot, and hides the interruption from the program. Runs in
//! a signal handler.

use super::check::{self, Refusal, Requester};
use crate::sys::arch::SignalContext;
use crate::sys::lock;
use crate::sys::signal::{self, Action, LAST_SIGNAL};
use crate::sys::stderr::Line;
use crate::unwind::full_walk::Cursor;
use crate::{config, glibc};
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
    let mut cursor = Cursor::new(context.registers(), 0..0);
    let callers = std::iter::from_fn(|| {
        lock::may_record().then(|| cursor.step())??;
        Some((cursor.registers.sp(), cursor.registers.pc()))
    });
    let Some(number) = context.interrupted_syscall(callers, glibc::code::contains) else {
        return;
    };
    let cannot_be_repeated = [libc::SYS_close, libc::SYS_connect].contains(&(number as _));
    if cannot_be_repeated || is_handler_due(context) {
        return;
    }
    if glibc::code::contains(context.pc()) {
        context.sleep_only_remainder(number);
    }
    context.restart_syscall(number, None);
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
