//! The input of every format that shows reports.

use super::options::RenderOptions;
use crate::pipeline::{Analysis, Unchecked};
use crate::report::Report;
use std::collections::BTreeSet;

/// What goes into one file: everything, unless `--log-file` gives each process its own.
pub struct Document<'a> {
    pub analysis: &'a Analysis,
    pub options: &'a RenderOptions,
    pub reports: Vec<&'a Report>,
    pub unchecked: Vec<&'a Unchecked>,
}

impl<'a> Document<'a> {
    pub fn whole(analysis: &'a Analysis, options: &'a RenderOptions) -> Self {
        Self {
            analysis,
            options,
            reports: analysis.reports.iter().collect(),
            unchecked: analysis.unchecked.iter().collect(),
        }
    }

    /// What the client requests of its processes wrote.
    pub fn earlier(&self) -> impl Iterator<Item = &'a [u8]> {
        let checked = self.reports.iter().map(|report| report.dump.process.pid);
        let pids = BTreeSet::from_iter(checked.chain(self.unchecked.iter().map(|it| it.pid)));
        let all = self
            .options
            .invocation
            .iter()
            .flat_map(|it| &it.earlier.by_pid);
        all.filter_map(move |(pid, text)| pids.contains(pid).then_some(text.as_slice()))
    }

    /// The process that the user started, or else the earliest.
    pub fn first(&self) -> Option<&'a Report> {
        self.reports.iter().copied().min_by_key(|report| {
            let process = &report.dump.process;
            let was_started = self.analysis.started_pid == Some(process.pid);
            (!was_started, process.started_unix_ms, process.pid)
        })
    }
}
