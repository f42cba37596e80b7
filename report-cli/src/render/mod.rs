//! Writes findings out: one module for each format.

pub mod colour;
mod destination;
pub mod diff;
mod json;
mod json_diagnostics;
mod picture;
mod text;
pub mod verdict;
mod xml;

use crate::escape::complain;
use crate::pipeline::{Findings, Unchecked};
use crate::report::Report;
use anyhow::Result;
pub use destination::{LogFile, Patient, Stream, to_stream};
use std::io::{self, Write};
pub use xml::Invocation;

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Memcheck's text
    Text,
    /// One versioned JSON document
    Json,
    /// Valgrind's XML, protocol 4
    Xml,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// JUnit's XML, for a CI server's test report
    Junit,
    /// Massif's file, for ms_print
    Massif,
    /// Folded stacks, for flame graph tools
    Folded,
    /// One web page that works offline
    Html,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// The report's format
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Write the report to FILE; %p is the pid and %q{VAR} a variable
    #[arg(long, value_name = "FILE", value_parser = LogFile::parser())]
    pub log_file: Option<LogFile>,
    /// Print only errors and loss records
    #[arg(short, long)]
    pub quiet: bool,
    /// List the errors with their counts, and the used and unused suppressions, at the end
    #[arg(short = 's', long, value_name = "yes|no", num_args = 0..=1, require_equals = true,
          default_value = "no", default_missing_value = "yes", hide_possible_values = true,
          value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set)]
    pub show_error_list: bool,
    /// Give source paths relative to DIR in SARIF, JUnit and the gate's verdict [default: the checkout]
    #[arg(long, value_name = "DIR", value_parser = crate::symbolize::directory)]
    pub source_root: Option<std::path::PathBuf>,
    /// Colour the text; auto is for a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: colour::Colour,
    #[command(flatten)]
    pub picture: picture::PictureOptions,
    #[arg(skip)]
    pub invocation: Option<Invocation>,
}

/// What goes into one file: everything, unless `--log-file` gives each process its own.
pub struct Document<'a> {
    pub findings: &'a Findings,
    pub options: &'a OutputOptions,
    pub reports: Vec<&'a Report>,
    pub unchecked: Vec<&'a Unchecked>,
}

impl<'a> Document<'a> {
    pub fn whole(findings: &'a Findings, options: &'a OutputOptions) -> Self {
        Self {
            findings,
            options,
            reports: findings.reports.iter().collect(),
            unchecked: findings.unchecked.iter().collect(),
        }
    }

    /// The process that the user started, or else the earliest.
    fn first(&self) -> Option<&'a Report> {
        self.reports.iter().copied().min_by_key(|report| {
            let process = &report.dump.process;
            let was_started = self.findings.started_pid == Some(process.pid);
            (!was_started, process.started_unix_ms, process.pid)
        })
    }

    fn write_for(&self, stream: Option<Stream>, out: &mut dyn Write) -> io::Result<()> {
        let is_coloured =
            self.options.format == Format::Text && self.options.color.is_wanted(stream);
        colour::paint(out, is_coloured, |out| self.write(out))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        match self.options.format {
            Format::Text => text::write(&mut out, self)?,
            Format::Json => json::write(&mut out, self)?,
            Format::Xml => xml::write(&mut out, self)?,
            Format::Sarif | Format::Junit => verdict::write(&mut out, self)?,
            Format::Massif => picture::massif::write(&mut out, self)?,
            Format::Folded => picture::folded::write(&mut out, self)?,
            Format::Html => picture::html::write(&mut out, self)?,
        }
        out.flush()
    }
}

/// Writes the report to `--log-file` or else to `stream`, and what went wrong to stderr.
pub fn emit(findings: &Findings, options: &OutputOptions, stream: Stream) -> Result<()> {
    emit_with(findings, || destination::write(findings, options, stream))
}

/// As [`emit`], with another way to write the report.
pub fn emit_with(findings: &Findings, write: impl FnOnce() -> Result<()>) -> Result<()> {
    findings.symbolize_shown();
    for warning in findings.warnings() {
        complain(format_args!("warning: {warning}"));
    }
    let written = write();
    findings.unreadable.iter().for_each(complain);
    written
}
