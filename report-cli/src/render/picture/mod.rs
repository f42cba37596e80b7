//! Formats that show where memory is rather than list it: Massif's, folded stacks and a web page.

pub mod folded;
pub mod html;
pub mod massif;
mod source;
mod view;

use super::Document;
use super::text::log::CommandLine;
use crate::escape::complain;
use crate::report::Memory;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use view::Moment;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Pictures")]
pub struct PictureOptions {
    /// The memory that massif and folded show [default: host for massif, all bytes for folded]
    #[arg(long, value_name = "KIND", value_parser = memory_parser())]
    memory: Option<Memory>,
    /// The moment that folded shows [default: running with --growth, else end]
    #[arg(long, value_name = "MOMENT")]
    at: Option<Moment>,
}

fn memory_parser() -> impl TypedValueParser<Value = Memory> {
    let names = PossibleValuesParser::new(["host", "device", "pinned", "handles"]);
    names.try_map(|name| serde_json::from_value(name.into()))
}

/// A sentence for each thing that the picture lacks, and that it must not be taken to be clean of.
fn gaps(document: &Document<'_>) -> Vec<String> {
    let incomplete = document.reports.iter().flat_map(|report| {
        let pid = report.dump.process.pid;
        let reasons = report.dump.incomplete.iter();
        reasons.map(move |reason| format!("CHECK INCOMPLETE in process {pid}: {reason}"))
    });
    let unchecked = document.unchecked.iter().map(|process| {
        format!(
            "NOT CHECKED: {}: {}",
            CommandLine(&process.command),
            process.reason
        )
    });
    incomplete.chain(unchecked).collect()
}

/// For the formats that have no place for a caveat.
fn warn_of_gaps(document: &Document<'_>) {
    gaps(document).iter().for_each(complain);
}
