//! Which of a run's processes Valgrind would have reported. The shim checks them all.

use crate::pipeline::{Analysis, Unchecked};
use crate::report::Report;
use crate::wildcard::glob;
use leakshim_schema::Process;
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Tracing {
    pub follows_exec: bool,
    pub forks_are_silent: bool,
    pub skipped_programs: Vec<String>,
    pub skipped_arguments: Vec<String>,
}

impl Tracing {
    /// `command` is what the user started. That process always stays, whatever it became.
    pub fn drop_untraced(&self, analysis: &mut Analysis, started: u32, command: &[String]) {
        let processes = analysis.reports.iter().map(|report| &report.dump.process);
        let by_pid: HashMap<u32, &Process> =
            processes.map(|process| (process.pid, process)).collect();
        // A script's process has its interpreter's command line.
        let runs_first_program = |process: &Process| {
            process.command == command
                || by_pid
                    .get(&started)
                    .is_some_and(|first| first.command == process.command)
        };
        let is_traced = |process: &Process| {
            let parent = |child: &&Process| by_pid.get(&child.ppid).copied();
            // Pids are reused, so the line of parents may go round.
            let line = std::iter::successors(Some(process), parent).take(by_pid.len());
            let mut line = line.take_while(|process| process.pid != started);
            line.all(|process| {
                (process.forked && runs_first_program(process))
                    || (self.follows_exec && !self.skips(&process.executable, &process.command))
            })
        };
        let kept = by_pid.values().filter(|process| is_traced(process));
        let kept: HashSet<u32> = kept.map(|process| process.pid).chain([started]).collect();
        analysis.unchecked.retain(|process| {
            let is_started = process.ppid == std::process::id();
            let parent = by_pid.get(&process.ppid);
            is_started || !self.excludes(process) && parent.is_none_or(|it| is_traced(it))
        });
        analysis
            .reports
            .retain(|report| kept.contains(&report.dump.process.pid));
    }

    /// Whether the report of a traced process is not to be shown.
    pub fn silences(&self, report: &Report) -> bool {
        report.dump.process.forked && self.forks_are_silent
    }

    /// Whether the options leave out this descendant, whatever its parents are.
    pub fn excludes(&self, process: &Unchecked) -> bool {
        process.forked && self.forks_are_silent || self.skips(&process.program, &process.command)
    }

    /// The same for a process that is still running.
    pub fn hides(&self, process: &Process) -> bool {
        let is_skipped = self.follows_exec
            && process.ppid != std::process::id()
            && self.skips(&process.executable, &process.command);
        process.forked && self.forks_are_silent || is_skipped
    }

    fn skips(&self, executable: &String, command: &[String]) -> bool {
        let matches =
            |patterns: &[String], word: &String| patterns.iter().any(|pattern| glob(pattern, word));
        let mut names = command.first().into_iter().chain([executable]);
        // A script is the first argument of its interpreter.
        let script = command.get(1).filter(|word| is_script(word));
        names.any(|name| matches(&self.skipped_programs, name))
            || script.is_some_and(|name| matches(&self.skipped_programs, name))
            || command
                .iter()
                .skip(1)
                .any(|word| matches(&self.skipped_arguments, word))
    }
}

fn is_script(path: &str) -> bool {
    use std::os::unix::fs::FileExt;
    let mut start = [0; 2];
    let file = crate::os::file::open_regular(path.as_ref());
    file.is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok()) && start == *b"#!"
}
