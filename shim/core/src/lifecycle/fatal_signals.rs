//! Makes a check before a signal's default action ends the process, while the program goes on
//! seeing the actions that it set. May run in a signal handler and in a `vfork` child.

use super::check::{self, Requester};
use super::{check_signal, process};
use crate::glibc;
use crate::sys::arch::{SignalContext, around_handler};
use crate::sys::signal::{self, Action, LAST_SIGNAL};
use crate::sys::{kernel, lock};
use crate::unwind::full_walk::Cursor;
use leakshim_schema::Ending;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The program's own action for each signal for which one of ours is installed.
static SHOWN: [[AtomicUsize; 4]; LAST_SIGNAL as usize + 1] =
    [const { [const { AtomicUsize::new(0) }; 4] }; LAST_SIGNAL as usize + 1];

const FAULTS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];

fn is_fatal_by_default(signal: i32) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    let is_spared = matches!(
        signal,
        SIGCHLD | SIGCONT | SIGURG | SIGWINCH | SIGTSTP | SIGTTIN | SIGTTOU
    );
    let is_out_of_reach = matches!(signal, SIGKILL | SIGSTOP | 32 | 33);
    (1..=LAST_SIGNAL).contains(&signal) && !is_spared && !is_out_of_reach
}

fn is_covered(signal: i32) -> bool {
    is_fatal_by_default(signal) || check_signal::is(signal)
}

pub fn start() {
    (1..=LAST_SIGNAL).for_each(cover);
}

/// The program's action, if `installed` is a handler that stands in for it.
pub fn hidden_behind(signal: i32, installed: usize) -> Option<Action> {
    let ours = [die as *const (), relay as *const ()].map(|handler| handler as usize);
    let shown = SHOWN
        .get(signal as usize)
        .filter(|_| ours.contains(&installed))?;
    let [handler, flags, restorer, mask] = shown.each_ref().map(|word| word.load(Relaxed));
    Some(Action {
        handler,
        flags,
        restorer,
        mask: mask as u64,
    })
}

/// The program has set this signal's action. Stands in for it, if it can end the process unseen.
pub fn action_changed(signal: i32) {
    if is_covered(signal) && process::owns_its_memory() {
        cover(signal);
    }
}

fn cover(signal: i32) {
    if !is_covered(signal) {
        return;
    }
    let theirs = Action::current(signal);
    let ours = match theirs.handler {
        libc::SIG_DFL | libc::SIG_IGN if check_signal::is(signal) => Action {
            handler: relay as *const () as usize,
            ..Action::calling(die, libc::SA_ONSTACK | libc::SA_RESTART)
        },
        libc::SIG_IGN => return,
        // The kernel spares a container's first process every signal that it has no handler for.
        libc::SIG_DFL if !FAULTS.contains(&signal) && process::pid() == 1 => return,
        libc::SIG_DFL => Action::calling(die, libc::SA_ONSTACK),
        handler if hidden_behind(signal, handler).is_some() => return,
        // The kernel, or `abort`, will restore the default without passing a hook.
        _ if theirs.has(libc::SA_RESETHAND)
            || signal == libc::SIGABRT
            || check_signal::is(signal) =>
        {
            Action {
                handler: relay as *const () as usize,
                flags: theirs.flags | libc::SA_SIGINFO as usize,
                ..theirs
            }
        }
        _ => return,
    };
    let words = [
        theirs.handler,
        theirs.flags,
        theirs.restorer,
        theirs.mask as usize,
    ];
    for (shown, word) in SHOWN[signal as usize].iter().zip(words) {
        shown.store(word, Relaxed);
    }
    let replaced = ours.install(signal);
    // Another thread has set an action in between.
    if replaced != theirs && replaced.handler != ours.handler {
        replaced.install(signal);
    }
}

extern "C" fn die(signal: i32, info: &libc::siginfo_t, context: &mut SignalContext) {
    check::at_end(Ending::Signal(signal), Requester::Signal(context));
    Action::default().install(signal);
    // The signal is blocked until we return, and then strikes where the first one did.
    signal::resend(kernel::pid(), kernel::tid(), info);
    context.unblock(signal);
}

/// Calls the program's handler.
#[unsafe(naked)]
extern "C" fn relay() {
    around_handler!(before_handler, after_handler)
}

extern "C" fn before_handler(
    signal: i32,
    info: &libc::siginfo_t,
    context: &mut SignalContext,
) -> usize {
    extern "C" fn nothing() {}
    let [handler, flags, ..] = &SHOWN[signal as usize];
    let (handler, was_plain) = (
        handler.load(Relaxed),
        flags.load(Relaxed) & libc::SA_SIGINFO as usize == 0,
    );
    if Action::current(signal).handler == libc::SIG_DFL {
        action_changed(signal);
        if was_plain {
            flags.fetch_and(!(libc::SA_SIGINFO as usize), Relaxed);
        }
    }
    let mut is_wanted = !matches!(handler, libc::SIG_DFL | libc::SIG_IGN);
    if check_signal::is(signal) {
        is_wanted = check_signal::answer(info, context, is_wanted);
    }
    if is_wanted {
        handler
    } else {
        nothing as *const () as usize
    }
}

/// When a handler returns into `abort`, that ends the process.
extern "C" fn after_handler(signal: i32, _: &libc::siginfo_t, context: &mut SignalContext) {
    if signal != libc::SIGABRT || !lock::may_record() {
        return;
    }
    let mut cursor = Cursor::new(context.registers(), 0..0);
    if (0..4).any(|_| cursor.step().is_some() && glibc::code::is_abort(cursor.address())) {
        check::at_end(Ending::Signal(signal), Requester::Signal(context));
    }
}
