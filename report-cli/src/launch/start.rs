//! Starts one command with the shim preloaded, and waits for its end.

use super::blind_spot::{self, BlindSpot};
use super::dumps::Dumps;
use super::library::Library;
use super::{ShimSettings, preload, supervise};
use crate::pipeline::{Analysis, AnalysisOptions, Unchecked};
use crate::signal_name;
use anyhow::Result;
use leakshim_schema::requests;
use leakshim_schema::settings::{OUT, QUIET, SPOOL, SPOOL_FOR};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

/// A command that has ended. Dropping this removes its dumps, unless `--out` placed them.
pub struct Finished {
    pub pid: u32,
    pub status: ExitStatus,
    pub(super) command: Vec<String>,
    pub(super) blind_spot: Option<BlindSpot>,
    pub(super) dumps: Dumps,
    /// A library in memory must stay open while frames in it are named.
    _library: Library,
}

/// Runs `program` to its end with this process's input, output and signals.
pub fn run(program: &OsStr, arguments: &[OsString], settings: &ShimSettings) -> Result<Finished> {
    settings.validate_environment()?;
    let library = Library::extract()?;
    let mut dumps = Dumps::prepare(settings.value(OUT).as_deref())?;
    let blind_spot = blind_spot::find(program);

    let mut command = Command::new(program);
    command.args(arguments);
    if blind_spot.as_ref().is_none_or(BlindSpot::tolerates_preload) {
        // Those of a stand-in further up are not this run's.
        command
            .env_remove(requests::SOCKET)
            .env_remove(requests::PARENT);
        command.envs(settings.given());
        command.env(OUT, dumps.template()).env(QUIET, "1");
        match dumps.spool() {
            Some(spool) => command.env(SPOOL, spool).env(SPOOL_FOR, dumps.template()),
            None => command.env_remove(SPOOL).env_remove(SPOOL_FOR),
        };
        command.env("LD_PRELOAD", preload::preload_list(library.path()));
        command.env("ASAN_OPTIONS", preload::asan_options());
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

impl Finished {
    pub(super) fn analysis(&mut self, options: &AnalysisOptions) -> Analysis {
        let refused = self.dumps.close();
        let mut analysis = Analysis::from_dumps(&self.dumps.written(), options);
        analysis.unreadable.extend(refused);
        analysis.started_pid = Some(self.pid);
        analysis.started_as = self.command.first().map(Into::into);
        let reports = &mut analysis.reports;
        reports.retain(|report| self.dumps.may_be_ours(&report.dump.process));
        analysis.set_snapshots_aside();
        analysis
    }

    /// Keeps the started process in the report although it has no dump that can be read.
    pub(super) fn name_if_missing(&self, analysis: &mut Analysis) {
        let checked = analysis.reports.iter().map(|it| it.dump.process.pid);
        let mut named = checked.chain(analysis.unchecked.iter().map(|it| it.pid));
        if !named.any(|pid| pid == self.pid) {
            analysis.unchecked.push(Unchecked {
                pid: self.pid,
                program: self.command[0].clone(),
                command: self.command.clone(),
                reason: self.why_no_dump(),
                ppid: std::process::id(),
                forked: false,
            });
        }
    }

    pub(super) fn why_no_dump(&self) -> String {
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
