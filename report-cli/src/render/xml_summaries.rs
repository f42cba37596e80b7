//! The summaries that protocol 6 adds to Valgrind's XML. Each adds up the document's processes, and
//! those of blocks are the host's alone.

use super::Document;
use super::text::section::heuristic_name;
use super::xml_writer::XmlWriter;
use crate::number::Commas;
use crate::report::{Amount, KINDS, Section, Space};
use leakshim_schema::Kind;
use std::collections::BTreeMap;
use std::io;

fn hosts<'a>(document: &Document<'a>) -> impl Iterator<Item = &'a Section> {
    let sections = document.reports.iter().flat_map(|report| &report.sections);
    sections.filter(|section| section.space == Space::Host)
}

fn sum(document: &Document<'_>, part: impl Fn(&Section) -> Amount) -> Amount {
    let mut sum = Amount::default();
    hosts(document).for_each(|section| sum += part(section));
    sum
}

fn figures(xml: &mut XmlWriter<'_>, amount: Amount) -> io::Result<()> {
    xml.leaf("bytes", Commas(amount.bytes))?;
    xml.leaf("blocks", Commas(amount.blocks))
}

fn amount(xml: &mut XmlWriter<'_>, tag: &'static str, amount: Amount) -> io::Result<()> {
    xml.start(tag)?;
    figures(xml, amount)?;
    xml.end()
}

/// What is not known to be so must not be said.
fn is_all_freed(document: &Document<'_>) -> bool {
    document.reports.iter().all(|it| it.has_no_possible_leak()) && missing(document) == 0
}

fn missing(document: &Document<'_>) -> u64 {
    (document.unchecked.len() + document.analysis.unreadable.len()) as u64
}

pub fn heap(xml: &mut XmlWriter<'_>, document: &Document<'_>) -> io::Result<()> {
    let total =
        |part: fn(&Section) -> u64| Commas(hosts(document).map(part).fold(0, u64::saturating_add));
    xml.start("heap_summary")?;
    amount(xml, "memory_in_use_at_exit", sum(document, Section::in_use))?;
    xml.start("total_heap_usage")?;
    xml.leaf("allocs", total(|it| it.allocs))?;
    xml.leaf("frees", total(|it| it.frees))?;
    xml.leaf("bytes_allocated", total(|it| it.bytes_allocated))?;
    xml.end()?;
    xml.end()?;
    xml.leaf("all_heap_blocks_freed", is_all_freed(document))
}

pub fn leaks(xml: &mut XmlWriter<'_>, document: &Document<'_>) -> io::Result<()> {
    if is_all_freed(document) {
        return Ok(());
    }
    let mut heuristics = BTreeMap::<_, Amount>::new();
    for (&heuristic, &found) in hosts(document).flat_map(|section| &section.heuristics) {
        *heuristics.entry(heuristic).or_default() += found;
    }
    xml.start("leak_summary")?;
    for kind in KINDS {
        xml.start(match kind {
            Kind::Definite => "definitely_lost",
            Kind::Indirect => "indirectly_lost",
            Kind::Possible => "possibly_lost",
            Kind::Reachable => "still_reachable",
        })?;
        figures(xml, sum(document, |section| section.total(kind)))?;
        for (&heuristic, &found) in heuristics.iter().filter(|_| kind == Kind::Reachable) {
            xml.start("reachable_heuristic")?;
            xml.leaf("kind", heuristic_name(heuristic))?;
            figures(xml, found)?;
            xml.end()?;
        }
        xml.end()?;
    }
    amount(xml, "suppressed", sum(document, Section::suppressed))?;
    xml.end()
}

pub fn errors(xml: &mut XmlWriter<'_>, document: &Document<'_>) -> io::Result<()> {
    let mut totals = [missing(document), missing(document), 0, 0];
    for report in &document.reports {
        let summary = report.error_summary(&document.analysis.policy);
        let own = [summary.found, summary.suppressed].map(|it| [it.errors, it.contexts]);
        for (total, own) in totals.iter_mut().zip(own.as_flattened()) {
            *total = total.saturating_add(*own);
        }
    }
    xml.start("error_summary")?;
    let tags = [
        "errors",
        "error_contexts",
        "suppressed",
        "suppressed_contexts",
    ];
    for (tag, total) in tags.into_iter().zip(totals) {
        xml.leaf(tag, total)?;
    }
    xml.end()
}
