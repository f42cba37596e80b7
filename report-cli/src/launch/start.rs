//! Runs a command under the shim, and gathers the dumps that it leaves.

mod blind_spot;
mod census;
mod dumps;
pub mod library;
mod run_folder;
mod settings;
mod spool;
mod supervise;
mod watched;

use crate::pipeline::{AnalysisOptions, Findings, Unchecked};
use crate::signal_name;
use anyhow::Result;
use blind_spot::BlindSpot;
use dumps::Dumps;
use leakshim_schema::settings::{OUT, QUIET, SPOOL, SPOOL_FOR};
use library::Library;
pub use settings::ShimSettings;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fmt, io};
pub use supervise::end_like;
pub use watched::{Descendants, Watched, run_and_read};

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

/// A command that has ended. Dropping this removes its dumps, unless `--out` placed them.
pub struct Finished {
    pub pid: u32,
    pub status: ExitStatus,
    command: Vec<String>,
    blind_spot: Option<BlindSpot>,
    dumps: Dumps,
    /// A library in memory must stay open while frames in it are named.
    _library: Library,
}

/// Runs `program` to its end with this process's input, output and signals.
fn run(program: &OsStr, arguments: &[OsString], settings: &ShimSettings) -> Result<Finished> {
    settings.check_environment()?;
    let library = Library::extract()?;
    let mut dumps = Dumps::prepare(settings.value(OUT).as_deref())?;
    let blind_spot = blind_spot::find(program);

    let mut command = Command::new(program);
    command.args(arguments);
    if blind_spot.as_ref().is_none_or(BlindSpot::tolerates_preload) {
        command.envs(settings.given());
        command.env(OUT, dumps.template()).env(QUIET, "1");
        match dumps.spool() {
            Some(spool) => command.env(SPOOL, spool).env(SPOOL_FOR, dumps.template()),
            None => command.env_remove(SPOOL).env_remove(SPOOL_FOR),
        };
        command.env("LD_PRELOAD", preload_list(library.path()));
        // Else a descendant built with ASan would refuse to start behind a preloaded library.
        let asan = [
            Some("verify_asan_link_order=0".into()),
            env::var_os("ASAN_OPTIONS"),
        ];
        command.env("ASAN_OPTIONS", joined(asan.into_iter().flatten()));
    }
    // A server's snapshots are wanted while it runs.
    let has_deliveries = dumps.has_deliveries();
    let (pid, status) = supervise::run(
        command,
        has_deliveries.then_some(|| dumps.deliver_snapshots()),
    )?;

    let words = std::iter::once(program).chain(arguments.iter().map(OsString::as_os_str));
    Ok(Finished {
        pid,
        status,
        command: words
            .map(|word| word.to_string_lossy().into_owned())
            .collect(),
        blind_spot,
        dumps,
        _library: library,
    })
}

fn joined(items: impl Iterator<Item = OsString>) -> OsString {
    items.collect::<Vec<_>>().join(OsStr::new(":"))
}

/// The entries of the user's own `LD_PRELOAD`.
fn preloaded_by_user() -> Vec<OsString> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = list.as_bytes().split(|byte| b": ".contains(byte));
    let entries = entries.filter(|entry| !entry.is_empty());
    entries
        .map(|entry| OsStr::from_bytes(entry).to_owned())
        .collect()
}

/// Ours first, so that it sees each call before any allocator that the user preloads.
fn preload_list(library: &Path) -> OsString {
    let is_another_copy = |entry: &OsString| Path::new(entry).ends_with(library::FILE_NAME);
    let others = preloaded_by_user()
        .into_iter()
        .filter(|entry| !is_another_copy(entry));
    joined(std::iter::once(library.into()).chain(others))
}

impl Finished {
    fn findings(&mut self, options: &AnalysisOptions) -> Findings {
        let refused = self.dumps.close();
        let mut findings = Findings::from_dumps(&self.dumps.written(), options);
        findings.unreadable.extend(refused);
        findings.started_pid = Some(self.pid);
        let reports = &mut findings.reports;
        reports.retain(|report| self.dumps.may_be_ours(&report.dump.process));
        findings.set_snapshots_aside();
        findings
    }

    /// Keeps the started process in the report although it has no dump that can be read.
    fn name_if_missing(&self, findings: &mut Findings) {
        let checked = findings.reports.iter().map(|it| it.dump.process.pid);
        let mut named = checked.chain(findings.unchecked.iter().map(|it| it.pid));
        if !named.any(|pid| pid == self.pid) {
            findings.unchecked.push(Unchecked {
                pid: self.pid,
                program: self.command[0].clone(),
                command: self.command.clone(),
                reason: self.why_no_dump(),
                ppid: std::process::id(),
                forked: false,
            });
        }
    }

    fn why_no_dump(&self) -> String {
        match (&self.blind_spot, self.status.signal()) {
            (Some(blind_spot), _) => blind_spot.to_string(),
            (None, Some(signal)) => {
                let signal = signal_name::describe(signal);
                format!("It was killed by {signal} before it could write a dump.")
            }
            (None, None) => "It left no dump. It may have become a program that cannot be checked \
                (static, set-user-ID, under Valgrind, or without LD_PRELOAD), ended by a raw \
                system call, or been unable to write the dump."
                .to_owned(),
        }
    }
}
