//! Where a report goes.

use crate::load;
use anyhow::{Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use leakshim_schema::settings::{PathPiece, parse_path};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A path, held as the parts between its `%p`s.
#[derive(Clone, Debug)]
pub struct LogFile(Vec<OsString>);

impl LogFile {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(|text| Self::parse(&text))
    }

    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let pieces =
            parse_path(text.as_bytes()).map_err(|accepted| format!("must be {accepted}"))?;
        let (mut parts, mut part) = (Vec::new(), OsString::new());
        for piece in pieces {
            match piece {
                PathPiece::Pid => parts.push(std::mem::take(&mut part)),
                PathPiece::Literal(bytes) => part.push(OsStr::from_bytes(&bytes)),
                PathPiece::Variable(name) => {
                    let name = OsStr::from_bytes(&name);
                    let unset = || format!("the variable {} is not set", name.display());
                    part.push(std::env::var_os(name).ok_or_else(unset)?);
                }
            }
        }
        parts.push(part);
        Ok(Self(parts))
    }

    pub fn has_pid(&self) -> bool {
        self.0.len() > 1
    }

    pub fn path(&self, pid: u32) -> PathBuf {
        self.0.join(OsStr::new(&pid.to_string())).into()
    }
}

pub fn to_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    ensure!(!load::is_dump(path), "it is a dump");
    Ok(write(&mut File::create(path)?)?)
}

pub fn to_stream(
    stream: Stream,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let written = match stream {
        Stream::Stdout => write(&mut BlockingWriter(io::stdout())),
        Stream::Stderr => write(&mut BlockingWriter(io::stderr())),
    };
    match written {
        // The reader has seen all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => written,
    }
}

/// Waits for a slow reader even if the program, which shared the stream, left it non-blocking.
pub struct BlockingWriter<S>(pub S);

impl<S: AsFd> Write for BlockingWriter<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match nix::unistd::write(&self.0, bytes) {
                Err(nix::Error::EAGAIN) => {
                    let writable = PollFd::new(self.0.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [writable], PollTimeout::NONE)?;
                }
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
