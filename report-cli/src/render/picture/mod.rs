//! Formats that show where memory is rather than list it: Massif's, folded stacks and a web page.

pub mod folded;
pub mod html;
pub mod massif;
mod view;

use super::Document;
use super::text::log::CommandLine;
use crate::escape::complain;

/// A sentence for each process that was not checked or whose check was incomplete.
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
fn warn_of_unchecked(document: &Document<'_>) {
    gaps(document).iter().for_each(complain);
}
