//! `report-cli run`

use crate::escape::complain;
use crate::launch::{self, Descendants, ShimSettings};
use crate::pipeline::AnalysisOptions;
use crate::render::{self, Format, OutputOptions, Stream};
use crate::report::Space;
use anyhow::Result;
use std::ffi::OsString;
use std::process::{ExitCode, ExitStatus};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Exit with N if there are errors or a process could not be checked; 0 is off
    #[arg(long, value_name = "N", default_value_t = 0)]
    error_exitcode: u8,
    #[command(flatten)]
    settings: ShimSettings,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    analysis_options: AnalysisOptions,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let num_callers = arguments.analysis_options.policy.num_callers;
    let settings = arguments.settings.clone().deep_enough_for(num_callers);
    let settings = settings.keeping_snapshots();
    let policy = &arguments.analysis_options.policy;
    let settings = settings.with_descriptors_if(policy.judges(Space::Descriptors));
    let descendants = match arguments.error_exitcode {
        0 => Descendants::Reported,
        _ => Descendants::Judged,
    };
    let (command, analysis_options) = (&arguments.command, &arguments.analysis_options);
    let (finished, analysis) =
        launch::run_and_read(command, settings, analysis_options, descendants, |_| false)?;
    let status = finished.status;
    if !arguments.output.render.quiet && arguments.output.format == Format::Text {
        for path in &analysis.snapshots {
            complain(format_args!("snapshot in {}", path.display()));
        }
    }
    if let Err(error) = render::emit(&analysis, &arguments.output, Stream::Stderr) {
        complain(error);
    }
    // Dying of a signal runs no destructor, and this one removes the temporary dumps.
    drop(finished);
    Ok(conclude(
        status,
        analysis.has_errors(),
        arguments.error_exitcode,
    ))
}

/// Ends as the command did, unless `--error-exitcode` applies.
pub(super) fn conclude(status: ExitStatus, has_errors: bool, error_exitcode: u8) -> ExitCode {
    // As under Valgrind, death by a signal outranks the error code.
    if error_exitcode != 0 && has_errors && status.code().is_some() {
        return error_exitcode.into();
    }
    launch::end_like(status)
}
