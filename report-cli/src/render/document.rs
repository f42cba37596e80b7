//! The input of every format that shows reports.

use super::options::RenderOptions;
use crate::pipeline::{Analysis, Unchecked};
use crate::report::Report;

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

    /// The process that the user started, or else the earliest.
    pub fn first(&self) -> Option<&'a Report> {
        self.reports.iter().copied().min_by_key(|report| {
            let process = &report.dump.process;
            let was_started = self.analysis.started_pid == Some(process.pid);
            (!was_started, process.started_unix_ms, process.pid)
        })
    }
}
