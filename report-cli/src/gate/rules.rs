//! The options that say what the gate tolerates.

use super::budgets::Budgets;
use crate::pipeline::{Analysis, Unchecked};
use crate::report::Kinds;
use crate::wildcard::glob;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct Rules {
    /// Kinds that fail for device memory, pinned memory and handles [default: as for the host]
    #[arg(long, value_name = "KINDS")]
    pub errors_for_device_leak_kinds: Option<Kinds>,
    /// Fail on memory that keeps growing, although no block is lost; implies --growth
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "kept")]
    pub fail_on_growth: Option<FailOnGrowth>,
    /// Judge the system's shell utilities and build tools among the descendants too, and the
    /// few small objects that installed Python packages lose
    #[arg(long)]
    pub judge_all: bool,
    #[command(flatten)]
    pub budgets: Budgets,
    /// Pass although a program with this name, path or command line could not be checked;
    /// * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub allow_unchecked: Vec<String>,
    /// Leave out the processes of such a program, as of a compiler or mpirun, but not those that
    /// it starts (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub ignore_program: Vec<String>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum FailOnGrowth {
    /// What is still there when main returns, as with the bare flag
    Kept,
    /// Also what is freed on the way out, such as a local of main
    All,
}

impl Rules {
    pub fn allows(&self, process: &Unchecked) -> bool {
        // It is linked statically, and Python's `ctypes.util.find_library` runs it.
        let is_ldconfig = matches!(
            process.program.trim_start_matches("/usr"),
            "/sbin/ldconfig" | "/sbin/ldconfig.real"
        );
        is_ldconfig && !self.judge_all
            || is_named(&self.allow_unchecked, &process.program, &process.command)
    }

    pub fn ignores(&self, process: &Unchecked) -> bool {
        is_named(&self.ignore_program, &process.program, &process.command)
    }

    pub fn drop_ignored(&self, analysis: &mut Analysis) {
        analysis.unchecked.retain(|process| !self.ignores(process));
        analysis.reports.retain(|report| {
            let process = &report.dump.process;
            !is_named(&self.ignore_program, &process.executable, &process.command)
        });
    }
}

fn is_named(patterns: &[String], program: &str, command: &[String]) -> bool {
    let paths = command
        .first()
        .map(String::as_str)
        .into_iter()
        .chain([program]);
    let names = paths.flat_map(|path| [path, path.rsplit('/').next().unwrap_or(path)]);
    let line = command.join(" ");
    let mut names = names.chain([line.as_str()]);
    names.any(|name| patterns.iter().any(|pattern| glob(pattern, name)))
}
