//! Sends a report or a verdict to its file or stream, in the chosen format.

use super::colour::Output;
use super::destination::{LogFile, Stream, to_file, to_stream};
use super::format::{Format, WriteVerdict};
use super::options::RenderOptions;
use super::{Document, Presentation};
use crate::escape::complain;
use crate::pipeline::Analysis;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// The report's format
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Write the report to FILE; %p is the pid and %q{VAR} a variable
    #[arg(long, value_name = "FILE", value_parser = LogFile::parser())]
    pub log_file: Option<LogFile>,
    #[command(flatten)]
    pub render: RenderOptions,
}

/// Writes the report to `--log-file` or else to `stream`, and what went wrong to stderr.
pub fn emit(analysis: &Analysis, options: &OutputOptions, stream: Stream) -> Result<()> {
    emit_with(analysis, || write_documents(analysis, options, stream))
}

/// As [`emit`], with another way to write the report.
pub fn emit_with(analysis: &Analysis, write: impl FnOnce() -> Result<()>) -> Result<()> {
    analysis.symbolize_shown();
    let unrecorded = analysis.unrecorded(analysis.reports.iter());
    for warning in analysis.warnings().into_iter().chain(unrecorded) {
        complain(format_args!("warning: {warning}"));
    }
    let written = write();
    analysis.unreadable.iter().for_each(complain);
    written
}

/// Writes one document to each file that `--log-file` gives.
fn write_documents(analysis: &Analysis, options: &OutputOptions, stream: Stream) -> Result<()> {
    let file_of = |pid| options.log_file.as_ref().map(|log_file| log_file.path(pid));
    let empty = || Document {
        analysis,
        options: &options.render,
        reports: Vec::new(),
        unchecked: Vec::new(),
    };
    let mut documents = BTreeMap::new();
    for report in &analysis.reports {
        let document = documents.entry(file_of(report.dump.process.pid));
        document.or_insert_with(empty).reports.push(report);
    }
    for process in &analysis.unchecked {
        let document = documents.entry(file_of(process.pid));
        document.or_insert_with(empty).unchecked.push(process);
    }

    let mut outcome = Ok(());
    for (file, document) in &documents {
        let write = |out: &mut dyn Write, stream| {
            let is_coloured = options.render.color.is_wanted(stream);
            Output::with(out, is_coloured, |out| {
                if matches!(options.format, Format::Text) {
                    document
                        .earlier()
                        .try_for_each(|text| out.write_all(text))?;
                }
                options.format.write_report(out, document)
            })
        };
        if let Some(path) = file {
            match to_file(path, |out| write(out, None)) {
                Ok(()) => continue,
                // The dumps may be temporary, so the report goes to the stream rather than nowhere.
                Err(error) => {
                    outcome = Err(error.context(format!("cannot write {}", path.display())))
                }
            }
        }
        to_stream(stream, |out| write(out, Some(stream))).context("cannot write the report")?;
    }
    outcome
}

pub fn print_verdict(shown: &Presentation<'_>, write: WriteVerdict, stream: Stream) -> Result<()> {
    let is_coloured = shown.options.color.is_wanted(Some(stream));
    to_stream(stream, |out| {
        Output::with(out, is_coloured, |out| write(out, shown))
    })
    .context("cannot write the verdict")
}

pub fn save_verdict(shown: &Presentation<'_>, write: WriteVerdict, path: &Path) -> Result<()> {
    to_file(path, |out| {
        Output::with(out, false, |out| write(out, shown))
    })
    .with_context(|| format!("cannot write {}", path.display()))
}

/// Prints the commands that make GitHub Actions annotate the sources.
pub fn print_annotations(shown: &Presentation<'_>, stream: Stream) -> Result<()> {
    to_stream(stream, |out| super::verdict::github::write(out, shown))
        .context("cannot write the annotations")
}
