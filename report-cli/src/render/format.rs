//! The list of output formats.
//!
//! To add one, write a module with a `write` function, and give it a variant of [`Format`] and a
//! row in [`Format::writer`]. `--format`, the help, the man pages and the completions follow.

use super::colour::Output;
use super::verdict::{self, Presentation};
use super::{Document, json, picture, text, xml};
use std::io;

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Memcheck's text
    Text,
    /// One finding for each cause, as the gate prints them
    Brief,
    /// One versioned JSON document
    Json,
    /// Valgrind's XML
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

type WriteReport = fn(&mut Output<'_>, &Document<'_>) -> io::Result<()>;
pub type WriteVerdict = fn(&mut Output<'_>, &Presentation<'_>) -> io::Result<()>;

/// What a format can show.
enum Writer {
    /// The reports. The gate prints its verdict as text beside them.
    Report(WriteReport),
    /// A verdict. `summarize` and `run` make one from the leak kinds alone.
    Verdict(WriteVerdict),
    Both(WriteReport, WriteVerdict),
}

impl Format {
    fn writer(self) -> Writer {
        match self {
            Self::Text => Writer::Both(text::write, verdict::text::write),
            Self::Brief => Writer::Verdict(verdict::text::write),
            Self::Json => Writer::Both(json::write, verdict::json::write),
            Self::Xml => Writer::Report(xml::write),
            Self::Sarif => Writer::Verdict(verdict::sarif::write),
            Self::Junit => Writer::Verdict(verdict::junit::write),
            Self::Massif => Writer::Report(picture::massif::write),
            Self::Folded => Writer::Report(picture::folded::write),
            Self::Html => Writer::Both(picture::html::write, picture::html::write_verdict),
        }
    }

    pub fn write_report(self, out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
        match self.writer() {
            Writer::Report(write) | Writer::Both(write, _) => write(out, document),
            Writer::Verdict(write) => Presentation::of_document(document, |it| write(out, it)),
        }
    }

    /// `None` if the format cannot show the gate's verdict.
    pub fn verdict_writer(self) -> Option<WriteVerdict> {
        match self.writer() {
            Writer::Verdict(write) | Writer::Both(_, write) => Some(write),
            Writer::Report(_) => None,
        }
    }
}
