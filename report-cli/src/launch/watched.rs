//! A run in which every process leaves marks, so that one that leaves no dump can be named.

use super::census::{Census, Lifetime, Words};
use super::run_folder::{self, RunFolder};
use super::start::{self, Finished};
use super::{ShimSettings, blind_spot};
use crate::pipeline::{Analysis, AnalysisOptions, Unchecked};
use crate::report::Report;
use anyhow::{Context, Result, ensure};
use leakshim_schema::marks::{self, Event, Mark, PidSpace};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

/// A link whose making shows that marks can be left, and whose loss that some may have been lost.
const CANARY: &str = "canary";
const POLL: Duration = Duration::from_millis(20);
/// How long descendants that outlive the command are awaited, where the exit status rests on them.
const WAIT_TO_JUDGE: Duration = Duration::from_secs(5);
/// The same where it does not: enough for those that are on their way out.
const WAIT_TO_REPORT: Duration = Duration::from_millis(200);

/// Whether a descendant that leaves no dump is ignored, is named, or also decides the exit status.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Descendants {
    Unnoticed,
    Reported,
    Judged,
}

/// Runs the command to its end, and reads its dumps in the order of a report: its own last.
pub fn run_and_read(
    command: &[OsString],
    settings: ShimSettings,
    options: &AnalysisOptions,
    descendants: Descendants,
    excused: impl Fn(&Unchecked) -> bool,
) -> Result<(Finished, Analysis)> {
    let folder = match descendants {
        Descendants::Unnoticed => None,
        Descendants::Reported => temporary_marks_folder().ok(),
        Descendants::Judged => Some(temporary_marks_folder()?),
    };
    let (mut analysis, finished) = match folder {
        None => {
            let mut finished = start::run(&command[0], &command[1..], &settings)?;
            (finished.analysis(options), finished)
        }
        Some(folder) => {
            let mut run = Watched::run_with(folder, command, settings)?;
            let limit = match descendants == Descendants::Judged && run.status().code().is_some() {
                true => WAIT_TO_JUDGE,
                false => WAIT_TO_REPORT,
            };
            let analysis = match run.settle(limit, excused) {
                Ok(()) => run.analysis(options),
                Err(_) => {
                    let mut analysis = run.finished.analysis(options);
                    analysis.unreadable.push(format!(
                        "{} was emptied or cannot be read, so a descendant may be unchecked",
                        run.folder.shown()
                    ));
                    analysis
                }
            };
            (analysis, run.finished)
        }
    };
    finished.name_if_missing(&mut analysis);
    analysis.reports.sort_by_key(|report| {
        let process = &report.dump.process;
        let is_started = process.pid == finished.pid;
        (is_started, process.started_unix_ms, process.pid)
    });
    Ok((finished, analysis))
}

pub struct Watched {
    finished: Finished,
    folder: RunFolder,
    census: Census,
    here: PidSpace,
}

impl Watched {
    /// Runs the command to its end. The marks go into a new folder under `marks_in`.
    pub fn run(
        command: &[OsString],
        settings: ShimSettings,
        marks_in: Option<&Path>,
    ) -> Result<Self> {
        let folder = match marks_in {
            Some(parent) => marks_folder(parent),
            None => temporary_marks_folder(),
        }?;
        Self::run_with(folder, command, settings)
    }

    fn run_with(folder: RunFolder, command: &[OsString], settings: ShimSettings) -> Result<Self> {
        let settings = settings.with(marks::VARIABLE, folder.path().into());
        let finished = start::run(&command[0], &command[1..], &settings)?;
        let here = PidSpace {
            machine: marks::machine_number(&fs::read(marks::BOOT_ID).unwrap_or_default()),
            namespace: marks::namespace_number(|| {
                Some(fs::metadata("/proc/self/ns/pid").ok()?.ino())
            }),
        };
        let mut census = Census::default();
        let first = Mark {
            space: here,
            time: 0,
            event: Event::WillSpawn,
            pid: finished.pid,
            parent: process::id(),
        };
        let words = Words {
            host: String::new(),
            path: command[0].clone().into(),
            arguments: finished.command.clone(),
            user: None,
        };
        census.add(first, words);
        Ok(Self {
            finished,
            folder,
            census,
            here,
        })
    }

    pub fn status(&self) -> ExitStatus {
        self.finished.status
    }

    /// Gives the descendants that still run, other than the `excused`, some time to end.
    pub fn settle(&mut self, limit: Duration, excused: impl Fn(&Unchecked) -> bool) -> Result<()> {
        let start = Instant::now();
        self.read_marks()?;
        loop {
            let is_awaited = |lifetime: &Lifetime| {
                !lifetime.is_accounted_for()
                    && self.is_running(lifetime) != Some(false)
                    && !excused(&named(lifetime, String::new()))
            };
            let is_over = !self.census.lifetimes().iter().any(is_awaited);
            if !is_over {
                thread::sleep(POLL);
            }
            // A process that was just found dead may have left marks since they were read.
            let has_news = self.read_marks()?;
            if is_over && !has_news || start.elapsed() >= limit {
                return Ok(());
            }
        }
    }

    fn read_marks(&mut self) -> Result<bool> {
        let (folder, shown) = (self.folder.path(), self.folder.shown());
        ensure!(
            folder.join(CANARY).is_symlink(),
            "{shown} was emptied during the run, so its processes cannot be accounted for; \
             name another place with --marks-in"
        );
        let has_news = self.census.update(folder);
        has_news.with_context(|| format!("cannot read the marks in {shown}"))
    }

    /// `None` if that cannot be found out, as for a process on another machine.
    fn is_running(&self, lifetime: &Lifetime) -> Option<bool> {
        if lifetime.last.space != self.here || !lifetime.has_known_pid() {
            return None;
        }
        let status = fs::read(format!("/proc/{}/status", lifetime.last.pid));
        Some(status.is_ok_and(|status| {
            // A process whose main thread has left reads as a zombie while the others run on.
            let status = String::from_utf8_lossy(&status);
            !(status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"))
        }))
    }

    /// Reads the last dump of each process, and names every process that has none.
    pub fn analysis(&mut self, options: &AnalysisOptions) -> Analysis {
        self.folder.seal();
        let refused = self.finished.dumps.close();
        let (dumps, lifetimes) = (&self.finished.dumps, self.census.lifetimes());
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let dump_of = |lifetime: &Lifetime| {
            let named = lifetime.dump.as_ref()?;
            Some(real(&dumps.named_by_mark(&named.path, named.user)?))
        };
        let lifetimes = Vec::from_iter(
            lifetimes
                .iter()
                .map(|lifetime| (lifetime, dump_of(lifetime))),
        );
        let marked: HashSet<_> = lifetimes
            .iter()
            .filter_map(|(_, dump)| dump.clone())
            .collect();
        let mut paths: BTreeSet<_> = dumps.written().iter().map(real).collect();
        paths.extend(marked.iter().cloned());
        let mut analysis = Analysis::from_dumps(&Vec::from_iter(paths), options);
        analysis.started_pid = Some(self.finished.pid);
        analysis.started_as = self.finished.command.first().map(Into::into);
        analysis.unreadable.extend(refused);
        if !self.folder.admits_other_users() && dumps.has_other_users() {
            analysis.unreadable.push(format!(
                "a process became a user who cannot reach {}, so its descendants cannot be \
                 accounted for; name another place with --marks-in",
                self.folder.shown()
            ));
        }
        analysis.reports.retain(|report| {
            marked.contains(&report.path) || dumps.may_be_ours(&report.dump.process)
        });
        analysis.set_snapshots_aside();

        let pid_of = |report: &Report| report.dump.process.pid;
        let reports = analysis.reports.iter();
        let owners: HashMap<_, _> = reports.map(|report| (&report.path, report)).collect();
        // A process may have lost the marks' variable and kept the shim.
        let mut unmarked: Vec<_> = owners.values().collect();
        unmarked.retain(|report| !marked.contains(&report.path));
        // Pids are reused, so of those that wrote to one path only the last can be its owner.
        let writers = lifetimes
            .iter()
            .filter_map(|(lifetime, dump)| Some((dump.as_ref()?, lifetime.last)));
        let mut last_writers = HashMap::new();
        for (path, mark) in writers {
            let last = last_writers.entry((path, mark.pid)).or_insert(mark);
            *last = mark.max(*last);
        }
        for (lifetime, dump) in &lifetimes {
            let reason = if let Some(path) = dump {
                let is_last = last_writers[&(path, lifetime.last.pid)] == lifetime.last;
                match owners.get(path) {
                    Some(report) if pid_of(report) != lifetime.last.pid || !is_last => {
                        "Another process's dump replaced its own. Put %p in the dumps' path."
                            .to_owned()
                    }
                    _ => continue,
                }
            } else if let Some(named) = &lifetime.dump {
                let path = named.path.display();
                format!("Its dump, {path}, was not written by the user that it ran as.")
            } else if lifetime.is_accounted_for() {
                continue;
            } else if let Some(index) = unmarked.iter().position(|report| is_of(lifetime, report)) {
                unmarked.swap_remove(index);
                continue;
            } else {
                self.why_no_dump(lifetime)
            };
            analysis.unchecked.push(named(lifetime, reason));
        }
        analysis
    }

    fn why_no_dump(&self, lifetime: &Lifetime) -> String {
        const CAUSES: &str = "Its environment may have lost LD_PRELOAD, as under env -i, or the \
            shim or one of its libraries may have failed to load.";
        let (event, pid, is_running) = (
            lifetime.last.event,
            lifetime.last.pid,
            self.is_running(lifetime),
        );
        let is_first = pid == self.finished.pid && lifetime.last.space == self.here;
        let has_shim = matches!(event, Event::WillFork | Event::Forked | Event::Started);
        let is_killed = is_first && self.status().code().is_none();
        if is_first && lifetime.last.time == 0 && self.finished.blind_spot.is_some()
            || is_killed && has_shim
        {
            return self.finished.why_no_dump();
        }
        match event {
            Event::Shell => format!(
                "Process {pid} started it with system or popen, and it did not start with the \
                 shim. {CAUSES}"
            ),
            _ if !has_shim => match blind_spot::find(lifetime.program.path.as_os_str()) {
                Some(blind_spot) => blind_spot.to_string(),
                None => format!("It did not start with the shim. {CAUSES}"),
            },
            _ if is_running == Some(true) => {
                "It was still running after the command had ended. The gate's --wait sets how long \
                 such a process is awaited."
                    .to_owned()
            }
            _ => {
                let elsewhere = is_running.map_or("is still running, ", |_| "");
                format!(
                    "It left no dump. It {elsewhere}was killed outright (by SIGKILL or for want \
                     of memory), ended by a raw system call, or could not write the dump."
                )
            }
        }
    }
}

fn is_of(lifetime: &Lifetime, report: &Report) -> bool {
    let (process, host) = (&report.dump.process, &lifetime.program.host);
    let is_same = |pid| pid == lifetime.last.pid && (host.is_empty() || *host == process.host);
    match lifetime.last.event {
        Event::Shell => {
            is_same(process.ppid) && lifetime.program.arguments.last() == process.command.last()
        }
        _ => is_same(process.pid),
    }
}

fn named(lifetime: &Lifetime, reason: String) -> Unchecked {
    // Users know neither the tool's name nor, on Debian, that of the launcher behind the script.
    let program = match blind_spot::is_valgrind_tool(&lifetime.program.path) {
        true => "valgrind".to_owned(),
        false => lifetime.program.path.to_string_lossy().into_owned(),
    };
    let mut command = lifetime.program.arguments.clone();
    if command.is_empty() {
        command.push(program.clone());
    }
    Unchecked {
        pid: lifetime.last.pid,
        program,
        command,
        reason,
        ppid: match lifetime.has_known_pid() {
            true => lifetime.last.parent,
            false => lifetime.last.pid,
        },
        forked: matches!(lifetime.last.event, Event::WillFork | Event::Forked),
    }
}

fn temporary_marks_folder() -> Result<RunFolder> {
    run_folder::in_temporary_place(marks_folder)
}

fn marks_folder(parent: &Path) -> Result<RunFolder> {
    let make = || {
        let folder = RunFolder::new(parent, "leakshim-marks-")?;
        ensure!(
            folder.path().as_os_str().len() <= marks::MAX_FOLDER,
            "the path is too long"
        );
        symlink(CANARY, folder.path().join(CANARY))?;
        Ok(folder)
    };
    make().with_context(|| format!("cannot leave marks in {}", parent.display()))
}
