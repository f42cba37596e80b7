//! `report-cli summarize`

use super::FAILURE;
use crate::load;
use crate::pipeline::{Analysis, AnalysisOptions};
use crate::render::{self, OutputOptions, Stream};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Dumps, or folders of them
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    /// Report on each process by itself, rather than on all merged by site
    #[arg(long)]
    per_process: bool,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    analysis_options: AnalysisOptions,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let paths = load::expand_folders(&arguments.dumps)?;
    let mut analysis = Analysis::from_dumps(&paths, &arguments.analysis_options);
    if !arguments.per_process {
        analysis.merge_if_many();
    }
    render::emit(&analysis, &arguments.output, Stream::Stdout)?;
    Ok(if analysis.unreadable.is_empty() {
        0
    } else {
        FAILURE
    }
    .into())
}
