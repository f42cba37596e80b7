//! Runs the command as a child, forwards signals to it, and passes on how it ended.

use crate::os::signals;
use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{fmt, io};

const TASK_INTERVAL_MS: u16 = 200;

/// The command could not be started.
#[derive(Debug)]
pub struct StartError {
    program: OsString,
    cause: io::Error,
}

impl StartError {
    /// The status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status() {
            127 if Path::new(&self.program).is_file() => {
                write!(
                    out,
                    "{}: its interpreter or loader was not found",
                    self.program.display()
                )
            }
            127 => write!(out, "{}: command not found", self.program.display()),
            _ => write!(out, "{}: {}", self.program.display(), self.cause),
        }
    }
}

impl std::error::Error for StartError {}

/// Runs the command, forwards the signals that arrive meanwhile, and calls `periodic_task` every
/// 200 ms. Gives the command's pid and status.
pub fn run(mut command: Command, periodic_task: Option<impl FnMut()>) -> Result<(u32, ExitStatus)> {
    // Blocking leaves each signal's action as it was inherited, for the command to inherit in turn.
    let mut taken = SigSet::all();
    // Job control must stop and continue this process too, or the shell would wait for it.
    for signal in [
        Signal::SIGTSTP,
        Signal::SIGTTIN,
        Signal::SIGTTOU,
        Signal::SIGCONT,
    ] {
        taken.remove(signal);
    }
    let arrivals = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // While SIGCHLD is ignored, the kernel discards a child's status.
    signals::inherit(
        &mut command,
        mask,
        signals::set_ignored(libc::SIGCHLD, false),
    );

    let outcome = relay(&mut command, &arrivals, periodic_task);
    // What was sent to the whole process group was meant for the command, not for its report.
    while let Ok(Some(_)) = arrivals.read_signal() {}
    mask.thread_set_mask()?;
    outcome
}

fn relay(
    command: &mut Command,
    arrivals: &SignalFd,
    mut periodic_task: Option<impl FnMut()>,
) -> Result<(u32, ExitStatus)> {
    let mut child = command.spawn().map_err(|cause| StartError {
        program: command.get_program().to_owned(),
        cause,
    })?;
    loop {
        while let Some(signal) = arrivals.read_signal()? {
            if is_for(child.id(), &signal) {
                signals::send(child.id(), signal.ssi_signo as i32);
            }
        }
        if let Some(status) = child.try_wait()? {
            return Ok((child.id(), status));
        }
        let timeout = periodic_task
            .as_mut()
            .map_or(PollTimeout::NONE, |periodic_task| {
                periodic_task();
                TASK_INTERVAL_MS.into()
            });
        match poll(
            &mut [PollFd::new(arrivals.as_fd(), PollFlags::POLLIN)],
            timeout,
        ) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn is_for(child: u32, signal: &siginfo) -> bool {
    match signal.ssi_signo as i32 {
        libc::SIGCHLD => false,
        // The terminal signals the whole group, so the command has these already.
        libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH if signal.ssi_code == libc::SI_KERNEL => {
            false
        }
        _ => signal.ssi_pid != child,
    }
}

/// Ends as the command did: returns its exit code, or dies of its signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return (status.code().unwrap_or_default() as u8).into();
    };
    // A core dump of this process would replace the command's.
    let _ = nix::sys::prctl::set_dumpable(false);
    signals::set_ignored(signal, false);
    let _ = SigSet::empty().thread_set_mask();
    signals::send(std::process::id(), signal);
    // The first process of a container cannot kill itself.
    (128 + signal as u8).into()
}
