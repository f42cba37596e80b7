//! Where a report goes.

use super::{Document, OutputOptions};
use crate::load;
use crate::pipeline::Findings;
use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use leakshim_schema::settings::{PathPiece, parse_path};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::collections::BTreeMap;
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

    pub fn path(&self, pid: u32) -> PathBuf {
        self.0.join(OsStr::new(&pid.to_string())).into()
    }
}

pub fn write(findings: &Findings, options: &OutputOptions, stream: Stream) -> Result<()> {
    let file_of = |pid| options.log_file.as_ref().map(|log_file| log_file.path(pid));
    let empty = || Document {
        findings,
        options,
        reports: Vec::new(),
        unchecked: Vec::new(),
    };
    let mut documents = BTreeMap::new();
    for report in &findings.reports {
        let document = documents.entry(file_of(report.dump.process.pid));
        document.or_insert_with(empty).reports.push(report);
    }
    for process in &findings.unchecked {
        let document = documents.entry(file_of(process.pid));
        document.or_insert_with(empty).unchecked.push(process);
    }

    let mut outcome = Ok(());
    for (file, document) in &documents {
        if let Some(path) = file {
            match to_file(path, |out| document.write_for(None, out)) {
                Ok(()) => continue,
                // The dumps may be temporary, so the report goes to the stream rather than nowhere.
                Err(error) => {
                    outcome = Err(error.context(format!("cannot write {}", path.display())))
                }
            }
        }
        to_stream(stream, |out| document.write_for(Some(stream), out))
            .context("cannot write the report")?;
    }
    outcome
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
        Stream::Stdout => write(&mut Patient(io::stdout())),
        Stream::Stderr => write(&mut Patient(io::stderr())),
    };
    match written {
        // The reader has seen all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        _ => written,
    }
}

/// Waits for a slow reader even if the program, which shared the stream, left it non-blocking.
pub struct Patient<S>(pub S);

impl<S: AsFd> Write for Patient<S> {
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
