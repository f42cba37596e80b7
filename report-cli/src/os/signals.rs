//! Signals by number, real-time ones included, and the signal state that a child inherits.

use nix::sys::signal::{SigSet, Signal};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so what was inherited must be noted earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    note
};

/// Ignores a signal or gives it its default action, and says whether it was ignored before.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal, action) == libc::SIG_IGN }
}

pub fn send(pid: u32, signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Gives a command the signal state that this process started with, and ends it if this process
/// is killed, as if the user had started and killed the command itself.
pub fn inherit(command: &mut Command, mask: SigSet, sigchld_was_ignored: bool) {
    let restore = move || {
        set_ignored(libc::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed));
        set_ignored(libc::SIGCHLD, sigchld_was_ignored);
        // A sandbox may refuse this, and the command can do without it.
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(restore) };
}
