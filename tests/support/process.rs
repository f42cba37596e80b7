//! Running a command to its end, with a deadline.

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::Pid;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Once;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a busy machine, so that only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(120);

pub trait Finish {
    /// Starts the command in a process group of its own, and captures its output.
    fn start(&mut self) -> Running;

    /// Runs the command to its end. A hang kills its process group and fails the test.
    #[track_caller]
    fn finish(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Finish for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        stop_ignoring_signals();
        // Files rather than pipes: a descendant that lives on cannot keep the test waiting.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap())
            .process_group(0);
        let command = format!("{self:?}");
        match self.spawn() {
            Ok(child) => Running {
                child,
                command,
                stdout,
                stderr,
            },
            Err(error) => panic!("cannot start {command}: {error}"),
        }
    }
}

/// `nohup`, or a shell's `&`, leaves signals ignored, and children would inherit that. A handler
/// gives way to the default action at `exec`.
fn stop_ignoring_signals() {
    extern "C" fn nothing(_: i32) {}
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for number in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: the handler does nothing, and nothing else here sets these signals' actions.
            unsafe {
                if let Ok(SigHandler::SigIgn) = signal(number, SigHandler::SigDfl) {
                    signal(number, SigHandler::Handler(nothing)).unwrap();
                }
            }
        }
    });
}

/// A started command. If it is dropped while it still runs, its process group is killed.
pub struct Running {
    pub child: Child,
    command: String,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(self.id(), signal).unwrap();
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Waits until the command has printed `text`.
    #[track_caller]
    pub fn await_stdout(&mut self, text: &str) {
        if poll(DEADLINE, || {
            contents(&self.stdout).contains(text).then_some(())
        })
        .is_none()
        {
            self.fail_as_hung();
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        match self.outcome_within(DEADLINE) {
            Some(outcome) => outcome,
            None => self.fail_as_hung(),
        }
    }

    /// `None` if the command is still running after `limit`.
    pub fn outcome_within(&mut self, limit: Duration) -> Option<Outcome> {
        Some(Outcome {
            status: poll(limit, || self.child.try_wait().unwrap())?,
            pid: self.child.id(),
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
            command: self.command.clone(),
        })
    }

    #[track_caller]
    fn fail_as_hung(&self) -> ! {
        panic!("hang: {}\n{}", self.command, contents(&self.stderr))
    }
}

fn poll<T>(limit: Duration, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = ready();
        if value.is_some() || start.elapsed() > limit {
            return value;
        }
        sleep(Duration::from_millis(2));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.id(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Debug)]
pub struct Outcome {
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Outcome {
    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_code(0)
    }

    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        self.assert_status(ExitStatus::from_raw(code << 8))
    }

    /// Asserts death by this signal.
    #[track_caller]
    pub fn assert_signal(self, signal: i32) -> Self {
        self.assert_status(ExitStatus::from_raw(signal))
    }

    #[track_caller]
    fn assert_status(self, expected: ExitStatus) -> Self {
        // Whether a core was dumped is the machine's affair.
        let ending = |status: ExitStatus| (status.code(), status.signal());
        assert!(
            ending(self.status) == ending(expected),
            "{}\nended with {}, not {expected}\n--- stdout\n{}--- stderr\n{}",
            self.command,
            self.status,
            self.stdout,
            self.stderr
        );
        self
    }
}
