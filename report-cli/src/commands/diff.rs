//! `report-cli diff`

use crate::escape::complain;
use crate::load;
use crate::pipeline::{Analysis, AnalysisOptions};
use crate::render::diff::DumpComparison;
use crate::render::{Colour, Output, Stream, to_stream};
use crate::report::diff;
use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
#[command(
    mut_arg("show_leak_kinds", |kinds| kinds.help("Kinds that are compared [default: all]")),
    mut_arg("num_callers", |count| count.default_value("50")),
    mut_arg("errors_for_leak_kinds", |kinds| kinds.hide(true)),
    mut_arg("leak_check", |mode| mode.hide(true)),
    mut_arg("gen_suppressions", |mode| mode.hide(true)),
)]
pub struct Arguments {
    /// The earlier dump, or a folder of dumps to add up
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// The report's format
    #[arg(long, default_value = "text")]
    format: DiffFormat,
    /// Colour the text; auto is for a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: Colour,
    #[command(flatten)]
    analysis_options: AnalysisOptions,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum DiffFormat {
    Text,
    Json,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    // One symbolizer for both sides makes the same file the same object in both.
    let mut analysis = Analysis::from_dumps(&[], &arguments.analysis_options);
    let mut read = |path: &PathBuf| {
        analysis.read(&load::expand_folders(std::slice::from_ref(path))?);
        if let Some(cause) = analysis.unreadable.first() {
            bail!("{cause}");
        }
        analysis.drop_superseded();
        Ok(std::mem::take(&mut analysis.reports))
    };
    let (old, new) = (read(&arguments.old)?, read(&arguments.new)?);
    let comparison = DumpComparison {
        sides: [&old, &new],
        differences: diff::compare([&old, &new], &analysis.policy),
    };
    let written = to_stream(Stream::Stdout, |out| {
        let is_coloured = arguments.color.is_wanted(Some(Stream::Stdout));
        Output::with(out, is_coloured, |out| match arguments.format {
            DiffFormat::Text => comparison.write_text(out),
            DiffFormat::Json => comparison.write_json(out),
        })
    });
    for warning in analysis.warnings() {
        complain(format_args!("warning: {warning}"));
    }
    written.context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}
