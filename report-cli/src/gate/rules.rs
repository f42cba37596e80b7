//! The options that say what the gate tolerates.

use crate::pipeline::{Findings, Unchecked};
use crate::report::{Kinds, Memory};
use crate::wildcard::glob;
use leakshim_schema::settings::parse_bytes;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Verdict")]
pub struct Rules {
    /// Kinds that fail for device memory, pinned memory and handles [default: as for the host]
    #[arg(long, value_name = "KINDS")]
    pub errors_for_device_leak_kinds: Option<Kinds>,
    /// Fail on a site that keeps growing, even if it is freed at exit; implies --growth
    #[arg(long)]
    pub fail_on_growth: bool,
    /// Tolerate this much leaked host memory, such as 4K, over all processes
    #[arg(long, alias = "max-host-bytes", value_name = "BYTES", value_parser = bytes)]
    pub max_bytes: Option<u64>,
    /// The same for device memory
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub max_device_bytes: Option<u64>,
    /// The same for pinned host memory
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub max_pinned_bytes: Option<u64>,
    /// The same for the number of streams, events, modules and other handles
    #[arg(long, value_name = "N")]
    pub max_handles: Option<u64>,
    /// Pass although a program with this name, path or command line could not be checked;
    /// * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub allow_unchecked: Vec<String>,
    /// Leave out the processes of such a program, as of a compiler or mpirun, but not those that
    /// it starts (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub ignore_program: Vec<String>,
}

fn bytes(text: &str) -> Result<u64, String> {
    parse_bytes(text).map_err(|accepted| format!("must be {accepted}"))
}

impl Rules {
    /// A budget of zero is none: it does not excuse a lost block of no bytes.
    pub fn budget(&self, memory: Memory) -> Option<u64> {
        let budget = match memory {
            Memory::Host => self.max_bytes,
            Memory::Device => self.max_device_bytes,
            Memory::Pinned => self.max_pinned_bytes,
            Memory::Handles => self.max_handles,
        };
        budget.filter(|&budget| budget > 0)
    }

    pub fn allows(&self, process: &Unchecked) -> bool {
        is_named(&self.allow_unchecked, &process.program, &process.command)
    }

    pub fn ignores(&self, process: &Unchecked) -> bool {
        is_named(&self.ignore_program, &process.program, &process.command)
    }

    pub fn drop_ignored(&self, findings: &mut Findings) {
        findings.unchecked.retain(|process| !self.ignores(process));
        findings.reports.retain(|report| {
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
