//! A socket on which a run's processes can ask something and wait for the answer.

use super::run_folder::{self, RunFolder};
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

/// One process that was stopped in mid-question must not hold up the others for ever.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Listener {
    socket: UnixListener,
    pub path: PathBuf,
    _folder: RunFolder,
}

impl Listener {
    pub fn new() -> Result<Self> {
        let listener = run_folder::in_temporary_place(|parent| {
            let folder = RunFolder::new(parent, "leakshim-ask-")?;
            let path = folder.path().join("socket");
            let socket = UnixListener::bind(&path)?;
            // The folder decides who gets this far.
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            io::Result::Ok(Self {
                socket,
                path,
                _folder: folder,
            })
        });
        listener.context("cannot make a socket in a temporary folder")
    }

    /// Runs `run`. Meanwhile another thread gives `serve` the connections, one at a time.
    pub fn during<T, S: Send>(
        self,
        serve: impl FnOnce(&mut dyn Iterator<Item = UnixStream>) -> S + Send,
        run: impl FnOnce() -> T,
    ) -> Result<(T, S)> {
        let (stop, stopped) = UnixStream::pair()?;
        thread::scope(|scope| {
            // Signals are for the thread that passes them on to the command.
            let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
            let server = thread::Builder::new()
                .stack_size(8 << 20)
                .spawn_scoped(scope, move || {
                    serve(&mut std::iter::from_fn(|| self.next(&stopped)))
                });
            mask.thread_set_mask()?;
            let (server, outcome) = (server?, run());
            drop(stop);
            let served = server
                .join()
                .unwrap_or_else(|it| std::panic::resume_unwind(it));
            Ok((outcome, served))
        })
    }

    fn next(&self, stopped: &UnixStream) -> Option<UnixStream> {
        let sources = [stopped.as_fd(), self.socket.as_fd()];
        let mut sources = sources.map(|it| PollFd::new(it, PollFlags::POLLIN));
        while poll(&mut sources, PollTimeout::NONE) == Err(nix::Error::EINTR) {}
        (sources[0].any() == Some(false)).then_some(())?;
        let (stream, _) = self.socket.accept().ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        Some(stream)
    }
}
