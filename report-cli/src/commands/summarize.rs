//! `report-cli summarize`

use super::FAILURE;
use crate::load;
use crate::pipeline::{AnalysisOptions, Findings};
use crate::render::{self, OutputOptions, Stream};
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Dumps, or folders of them
    #[arg(value_name = "DUMP", required = true)]
    dumps: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    analysis: AnalysisOptions,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let paths = load::expand_folders(&arguments.dumps)?;
    let findings = Findings::from_dumps(&paths, &arguments.analysis);
    render::emit(&findings, &arguments.output, Stream::Stdout)?;
    Ok(if findings.unreadable.is_empty() {
        0
    } else {
        FAILURE
    }
    .into())
}
