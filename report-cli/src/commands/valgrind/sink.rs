//! Where the log or the XML goes: a descriptor, a file or a socket, opened before the run.

use crate::escape::complain;
use crate::load;
use crate::os::descriptor::duplicate;
use crate::pipeline::Analysis;
use crate::render::{self, BlockingWriter, Document, LogFile, Output, OutputOptions, Stream};
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// The port of `valgrind-listener`.
const DEFAULT_PORT: u16 = 1500;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Destination {
    Descriptor(i32),
    File(LogFile),
    Socket(SocketAddr),
}

pub enum Sink {
    /// One stream for all processes.
    Open(OwnedFd),
    EachProcess(LogFile),
    Nowhere,
}

impl Destination {
    pub fn descriptor(value: &str) -> Result<Self> {
        Ok(Self::Descriptor(
            value
                .parse()
                .ok()
                .context("expected a descriptor's number")?,
        ))
    }

    pub fn file(value: &OsStr) -> Result<Self> {
        // In Valgrind, `%n` numbers the log files of one process. Here each process has only one.
        let (mut path, mut bytes) = (Vec::new(), value.as_bytes());
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(if bytes[0] == b'%' {
                bytes.len().min(2)
            } else {
                1
            });
            path.extend_from_slice(if piece == b"%n" { b"1" } else { piece });
            bytes = rest;
        }
        Ok(Self::File(
            LogFile::parse(OsStr::from_bytes(&path)).map_err(|cause| anyhow!(cause))?,
        ))
    }

    pub fn socket(value: &str) -> Result<Self> {
        let without_port = |_| {
            value
                .parse()
                .map(|host: IpAddr| SocketAddr::new(host, DEFAULT_PORT))
        };
        let address = value.parse().or_else(without_port).ok();
        Ok(Self::Socket(
            address.context("expected an address such as 127.0.0.1:1500")?,
        ))
    }

    pub fn open(&self) -> Result<Sink> {
        Ok(match self {
            Self::Descriptor(..0) => Sink::Nowhere,
            Self::Descriptor(number) => {
                let copy = duplicate(*number);
                Sink::Open(
                    copy.with_context(|| format!("cannot use descriptor {number}"))?
                        .into(),
                )
            }
            Self::File(name) if name.path(0) != name.path(1) => {
                let path = std::path::absolute(name.path(0))?;
                let folder = path.parent().unwrap_or(&path);
                ensure!(
                    folder.is_dir(),
                    "Cannot create log file: there is no directory '{}'",
                    folder.display()
                );
                Sink::EachProcess(name.clone())
            }
            Self::File(name) => {
                let path = name.path(0);
                let failure = || format!("Cannot create log file '{}'", path.display());
                ensure!(!load::is_dump(&path), "{}: it is a dump", failure());
                Sink::Open(File::create(&path).with_context(failure)?.into())
            }
            Self::Socket(address) => match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
                Ok(stream) => Sink::Open(stream.into()),
                Err(error) => {
                    complain(format_args!(
                        "cannot connect to {address}, so the output goes to stderr: {error}"
                    ));
                    Self::Descriptor(libc::STDERR_FILENO).open()?
                }
            },
        })
    }
}

impl Sink {
    /// Adds to a process's log while it runs. The first text replaces a file of its own.
    pub fn append(&self, pid: u32, text: &[u8], is_first: bool) -> Result<()> {
        match self {
            Self::Open(stream) => Ok(BlockingWriter(stream).write_all(text)?),
            Self::EachProcess(name) if is_first => {
                render::to_file(&name.path(pid), |out| out.write_all(text))
            }
            Self::EachProcess(name) => {
                let file = File::options().append(true).open(name.path(pid));
                Ok(file?.write_all(text)?)
            }
            Self::Nowhere => Ok(()),
        }
    }

    pub fn write(self, analysis: &Analysis, mut options: OutputOptions) -> Result<()> {
        match self {
            Self::Open(stream) => render::emit_with(analysis, || {
                let document = Document::whole(analysis, &options.render);
                let write = |out: &mut Output<'_>| options.format.write_report(out, &document);
                Output::with(&mut BlockingWriter(stream), false, write)
                    .context("cannot write the report")
            }),
            Self::EachProcess(name) => {
                options.log_file = Some(name);
                render::emit(analysis, &options, Stream::Stderr)
            }
            Self::Nowhere => Ok(()),
        }
    }
}
