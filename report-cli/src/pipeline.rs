//! The way from dump files to reports: load, symbolize, merge into records.

use crate::load;
use crate::report::{Policy, Report, Space};
use crate::symbolize::{SearchPaths, Symbolizer};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use leakshim_schema::Ending;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

/// Work on fewer items than this is over before a progress bar could be read.
const FEW_DUMPS: usize = 100;
const FEW_STACKS: usize = 2000;

#[derive(Clone, Debug, clap::Args)]
pub struct AnalysisOptions {
    #[command(flatten)]
    pub policy: Policy,
    #[command(flatten)]
    pub search: SearchPaths,
}

/// The reports of all the dumps that a command has read, and what it knows to be missing.
pub struct Analysis {
    pub policy: Policy,
    /// One for each dump that could be read, in the order in which they are to be shown.
    pub reports: Vec<Report>,
    /// The dumps of a run that were taken along the way, and are not among the reports.
    pub snapshots: Vec<PathBuf>,
    /// Dumps that could not be read, each with its path and the cause.
    pub unreadable: Vec<String>,
    /// Processes that are known to have run without being checked.
    pub unchecked: Vec<Unchecked>,
    /// The process that the user started. Any other gets a single line if it is clean.
    pub started_pid: Option<u32>,
    /// The name by which the user started it.
    pub started_as: Option<OsString>,
    /// The reports are to be shown as one, merged by site.
    pub is_merged: bool,
    symbolizer: Symbolizer,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Unchecked {
    pub pid: u32,
    /// The executable, as it was named to exec or to `run`.
    pub program: String,
    pub command: Vec<String>,
    pub reason: String,
    #[serde(skip)]
    pub ppid: u32,
    /// It has called no exec since its fork.
    #[serde(skip)]
    pub forked: bool,
}

impl Analysis {
    pub fn from_dumps(paths: &[PathBuf], options: &AnalysisOptions) -> Self {
        let mut analysis = Self {
            policy: options.policy.clone(),
            reports: Vec::new(),
            snapshots: Vec::new(),
            unreadable: Vec::new(),
            unchecked: Vec::new(),
            started_pid: None,
            started_as: None,
            is_merged: false,
            symbolizer: Symbolizer::new(options.search.clone()),
        };
        analysis.read(paths);
        analysis
    }

    pub fn read(&mut self, paths: &[PathBuf]) {
        let bar = progress("Reading dumps", paths.len(), FEW_DUMPS);
        for path in paths.iter().progress_with(bar) {
            match load::dump(path) {
                Ok(dump) => {
                    let stacks = self.symbolizer.stacks(&dump);
                    let report = Report::new(path.clone(), dump, &stacks, &self.policy);
                    self.reports.push(report);
                }
                Err(error) => self.unreadable.push(format!("{error:#}")),
            }
        }
    }

    /// For each report, whether it is a snapshot of a process that has a later dump.
    pub fn superseded(&self) -> Vec<bool> {
        let moments = self.reports.iter().map(|report| {
            let process = &report.dump.process;
            let moment = match &report.dump.ending {
                Ending::Running(snapshot) => u64::from(snapshot.number),
                _ => u64::MAX,
            };
            (
                (&process.host, process.pid, process.started_unix_ms),
                moment,
            )
        });
        let mut latest = HashMap::new();
        for (process, moment) in moments.clone() {
            let known = latest.entry(process).or_insert(moment);
            *known = moment.max(*known);
        }
        moments
            .map(|(process, moment)| moment < latest[&process])
            .collect()
    }

    /// Keeps only the latest dump of each process, so that its snapshots are not counted again.
    pub fn drop_superseded(&mut self) {
        let mut superseded = self.superseded().into_iter();
        self.reports.retain(|_| superseded.next() == Some(false));
    }

    /// A snapshot does not show how its process ended.
    pub fn set_snapshots_aside(&mut self) {
        let is_snapshot = |report: &mut Report| matches!(report.dump.ending, Ending::Running(_));
        let snapshots = self.reports.extract_if(.., is_snapshot);
        self.snapshots.extend(snapshots.map(|report| report.path));
    }

    pub fn merge_if_many(&mut self) {
        self.is_merged = self.superseded().iter().filter(|&&is| !is).count() > 1;
        if self.is_merged {
            self.drop_superseded();
        }
    }

    /// Names the frames that will be shown, so that progress and warnings precede the report.
    pub fn symbolize_shown(&self) {
        let reports = self.reports.iter();
        let stacks: Vec<_> = reports
            .flat_map(|report| report.shown_stacks(&self.policy))
            .collect();
        let bar = progress("Symbolizing stacks", stacks.len(), FEW_STACKS);
        for stack in stacks.iter().progress_with(bar) {
            stack.frames_to_main().for_each(drop);
        }
    }

    /// A sentence for each binary that was needed so far and could not be used, and each
    /// doubtful suppression.
    pub fn warnings(&self) -> Vec<String> {
        let of_suppressions = self.policy.suppressions.warnings().cloned();
        of_suppressions.chain(self.symbolizer.warnings()).collect()
    }

    /// A sentence for each dump that lacks something which `--fail-on` names.
    pub fn unrecorded<'a>(&self, reports: impl Iterator<Item = &'a Report>) -> Vec<String> {
        let mut sentences = Vec::new();
        // An incomplete check has already said what it lacks.
        for report in reports.filter(|report| report.is_complete()) {
            let judged = Space::ALL
                .into_iter()
                .filter(|&it| it.is_system() && self.policy.judges(it));
            for space in judged.filter(|&it| report.dump.heap(it).is_none()) {
                let how = match space {
                    Space::Descriptors => "without --track-fds",
                    _ => "by an older leakshim",
                };
                let (path, key) = (report.path.display(), space.key());
                sentences.push(format!("{path} cannot show {key}: it was recorded {how}."));
            }
        }
        sentences
    }

    /// Whether there is an error. An unchecked process or an unreadable dump counts as one.
    pub fn has_errors(&self) -> bool {
        self.reports.iter().any(|it| it.has_errors(&self.policy))
            || !self.unchecked.is_empty()
            || !self.unreadable.is_empty()
            || !self.unrecorded(self.reports.iter()).is_empty()
    }
}

/// indicatif draws nothing unless stderr is a terminal.
fn progress(message: &'static str, length: usize, few: usize) -> ProgressBar {
    if length < few {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}");
    ProgressBar::new(length as u64)
        .with_style(style.expect("the template is valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}
