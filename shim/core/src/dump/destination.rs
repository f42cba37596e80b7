//! Names the dump, and puts it in place whole or not at all, without overwriting anything of the
//! user's or of this run's. Safe code; runs in a check.

use crate::config;
use crate::sys::file::{self, File, Status};
use crate::sys::kernel::{self, Errno, Result};
use crate::sys::procfs::{self, TICK};
use leakshim_schema::settings::{PathPiece, TEMPORARY_PREFIX};
use leakshim_schema::{Dump, Ending, FORMAT_KEY, Reason, Snapshot};
use std::io::{BufWriter, Write};
use std::time::Duration;

const DEFAULT_NAME: &[u8] = b"dump.json";

pub struct Destination<'a> {
    pub pattern: &'a [PathPiece],
    /// The working directory at start-up, with a final slash.
    pub directory: &'a [u8],
    /// The user started this process, and not another that has the shim.
    pub is_first_process: bool,
    /// The latest moment at which the process can have started.
    pub started: Duration,
}

/// Who may read a dump. Nobody but its owner may write to it, although daemons clear their umask.
#[derive(Clone, Copy)]
enum Readers {
    /// Those whom the umask allows.
    Usual,
    /// The owner and `report-cli`, whatever the umask is.
    Spool,
}

/// The folder with its final slash, and the file's name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|&byte| byte == b'/');
    path.split_at(slash.map_or(0, |slash| slash + 1))
}

/// Puts `.label` before the extension.
fn labelled(path: &[u8], label: &str) -> Vec<u8> {
    let (stem, extension) = path.split_at(leakshim_schema::settings::label_position(path));
    [stem, b".", label.as_bytes(), extension].concat()
}

/// `snapshot-001`, and then whatever of its name is safe in a file's.
fn snapshot_label(snapshot: &Snapshot) -> String {
    let mut label = format!("snapshot-{:03}", snapshot.number);
    if let Reason::Request(name) = &snapshot.reason
        && !name.is_empty()
    {
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        };
        label.push('-');
        label.extend(name.chars().take(64).map(safe));
    }
    label
}

impl Destination<'_> {
    /// The path that was asked for, fit for a message: the spool's name is a secret.
    pub fn path(&self, pid: u32) -> Vec<u8> {
        let path = self.wanted(pid);
        match &config::get().spool {
            Some(spool) if path.starts_with(spool) => {
                [split(spool).0, b"...", &path[spool.len()..]].concat()
            }
            _ => path,
        }
    }

    fn wanted(&self, pid: u32) -> Vec<u8> {
        let mut path = Vec::new();
        for piece in self.pattern {
            match piece {
                PathPiece::Literal(text) | PathPiece::Variable(text) => path.extend(text),
                PathPiece::Pid => path.extend(pid.to_string().bytes()),
            }
        }
        if !path.starts_with(b"/") {
            path = [self.directory, &path].concat();
        }
        if !path.ends_with(b"/") && Status::of(&[&path, &b"/"[..]].concat()).is_ok() {
            path.push(b'/');
        }
        if path.ends_with(b"/") {
            path.extend(DEFAULT_NAME);
        }
        path
    }

    /// The names to try, best first.
    fn names(&self, path: Vec<u8>, dump: &Dump) -> impl Iterator<Item = Vec<u8>> {
        let process = &dump.process;
        let has = |wanted: fn(&PathPiece) -> bool| self.pattern.iter().any(wanted);
        let is_one_of_ranks =
            process.rank.is_some() && !has(|piece| matches!(piece, PathPiece::Variable(_)));
        let mut label = match is_one_of_ranks {
            true => format!("{}.{}", process.host.replace('/', "_"), process.pid),
            false => process.pid.to_string(),
        };
        let has_pid = has(|piece| *piece == PathPiece::Pid);
        let mut is_usable = has_pid || (self.is_first_process && !is_one_of_ranks);
        if let Ending::Running(snapshot) = &dump.ending {
            is_usable = false;
            label = if has_pid { String::new() } else { label + "." } + &snapshot_label(snapshot);
        }
        let plain = [
            is_usable.then(|| path.clone()),
            Some(labelled(&path, &label)),
        ];
        let numbered = (1..10_000).map(move |number| labelled(&path, &format!("{label}.{number}")));
        plain.into_iter().flatten().chain(numbered)
    }

    /// Returns the path that the dump got.
    pub fn write(&self, dump: &Dump) -> Result<Vec<u8>> {
        let path = self.wanted(dump.process.pid);
        if path == b"/dev/null" {
            return Ok(path);
        }
        // Only root's `report-cli` has a spool, and it is gone if the process has outlived the run.
        let spool = config::get().spool.as_ref();
        let Some(spool) = spool.filter(|spool| Status::of(spool).is_ok()) else {
            return self.write_as(path, dump, Readers::Usual);
        };
        if path.starts_with(spool) {
            return self.write_as(path, dump, Readers::Spool);
        }
        if kernel::is_root() {
            return self.write_as(path, dump, Readers::Usual);
        }
        // All that the spool holds is this run's, so nothing there counts as an earlier dump.
        let in_spool = Self {
            started: Duration::ZERO,
            ..*self
        };
        let spooled = [spool, &b"/"[..], split(&path).1].concat();
        let written = in_spool.write_as(spooled, dump, Readers::Spool);
        written.or_else(|_| self.write_as(path, dump, Readers::Usual))
    }

    fn write_as(&self, path: Vec<u8>, dump: &Dump, readers: Readers) -> Result<Vec<u8>> {
        let (pid, now) = (dump.process.pid, kernel::clock(libc::CLOCK_REALTIME));
        let name = format!("{TEMPORARY_PREFIX}{pid}.{:x}.tmp", now.as_nanos());
        let temporary = [split(&path).0, name.as_bytes()].concat();
        let placed = write_new(&temporary, dump, readers).and_then(|()| {
            let mut attempts = self
                .names(path, dump)
                .map(|name| self.place(&temporary, &name, dump).map(|()| name));
            attempts
                .find(|attempt| *attempt != Err(Errno(libc::EEXIST)))
                .unwrap_or(Err(Errno(libc::EEXIST)))
        });
        file::remove(&temporary);
        placed
    }

    fn place(&self, temporary: &[u8], name: &[u8], dump: &Dump) -> Result<()> {
        match Status::of_entry(name) {
            Ok(status) if self.is_earlier_dump(name, status, dump) => file::rename(temporary, name),
            Ok(_) => Err(Errno(libc::EEXIST)),
            // A link fails where a rename would replace what another process has just put there.
            Err(_) => match file::link(temporary, name) {
                Err(Errno(libc::EPERM | libc::ENOSYS | libc::EOPNOTSUPP)) => {
                    file::rename(temporary, name)
                }
                linked => linked,
            },
        }
    }

    fn is_earlier_dump(&self, name: &[u8], status: Status, ours: &Dump) -> bool {
        if !status.is_regular || status.modified > self.started {
            return false;
        }
        let mut head = [0; 512];
        let length = File::open(name)
            .and_then(|file| file.read_at(&mut head, 0))
            .unwrap_or(0);
        let head: String = String::from_utf8_lossy(&head[..length])
            .split(|c: char| c.is_whitespace() || c == '\u{feff}')
            .collect();
        let value_of = |key| {
            head.split_once(&format!("\"{key}\":"))?
                .1
                .split([',', '}'])
                .next()
        };
        // Within a tick of our start, times do not tell who came first, but process ids do.
        let checker =
            value_of("checker_pid").and_then(|digits| procfs::decimal::<u32>(digits.as_bytes()));
        let is_close_call = status.modified + 2 * TICK > self.started;
        let is_later = is_close_call
            && checker
                .is_some_and(|checker| checker > ours.process.pid && checker < ours.checker_pid);
        // Another host's clock may differ from ours.
        let is_other_rank = ours.process.rank.is_some()
            && value_of("host") != Some(&format!("\"{}\"", ours.process.host));
        head.starts_with(&format!("{{\"{FORMAT_KEY}\":")) && !is_later && !is_other_rank
    }
}

fn create(path: &[u8], readers: Readers) -> Result<File> {
    match readers {
        Readers::Usual => File::create_new(path, 0o644),
        // The file has the spool's group, through which a root without capabilities can read it.
        Readers::Spool => File::create_new(path, 0o600)
            .inspect(|file| file.set_mode(if kernel::is_root() { 0o600 } else { 0o640 })),
    }
}

fn write_new(path: &[u8], dump: &Dump, readers: Readers) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, create(path, readers)?);
    let written = serde_json::to_writer(&mut out, dump).map_err(std::io::Error::from);
    let written = written
        .and_then(|()| out.write_all(b"\n"))
        .and_then(|()| out.flush());
    // The file system's own clock is too coarse to compare with a process's start.
    out.get_ref()
        .set_modified(kernel::clock(libc::CLOCK_REALTIME));
    written.map_err(|error| Errno(error.raw_os_error().unwrap_or(libc::EIO)))
}
