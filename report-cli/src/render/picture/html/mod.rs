//! One web page that needs nothing but itself. Its scripts, in `../page/`, draw it from embedded JSON.

mod findings;
mod process;
mod records;
mod tables;

use crate::gate::Outcome;
use crate::render::text::log::CommandLine;
use crate::render::verdict::wording;
use crate::render::{Document, Output, Presentation};
use crate::report::{KINDS, LeakCheck, Policy, Report, Space, kind_name};
use findings::{PageFindings, findings};
use leakshim_schema::Unit;
use process::{PageProcess, process};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::io::{self, Write};
use tables::{Tables, escaped};

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n",
    "<title>leakshim</title>\n<style>\n",
    include_str!("../page/style.css"),
    "</style>\n",
    include_str!("../page/body.html"),
    "<script id=\"data\" type=\"application/json\">",
);
const TAIL: &str = concat!(
    "</script>\n<script>\n",
    include_str!("../page/common.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/list.js"),
    include_str!("../page/stacks.js"),
    include_str!("../page/findings.js"),
    include_str!("../page/records.js"),
    include_str!("../page/verdict.js"),
    include_str!("../page/main.js"),
    "</script>\n</html>\n",
);

#[derive(Serialize)]
struct Page {
    /// The heading and the unit of each kind of resource, by its key.
    spaces: Map<String, Value>,
    /// `--errors-for-leak-kinds`, which counts here whatever `--leak-check` is.
    error_kinds: Vec<&'static str>,
    /// Whether `--leak-check` lets leaks be findings.
    lists_leaks: bool,
    /// The command of the earliest process.
    title: String,
    /// Why the check cannot be trusted, a sentence each.
    problems: Vec<String>,
    gate: Option<GateVerdict>,
    findings: PageFindings,
    processes: Vec<PageProcess>,
    #[serde(flatten)]
    tables: Tables,
}

#[derive(Serialize)]
struct GateVerdict {
    outcome: Outcome,
    /// The lines that end the gate's text.
    remarks: Vec<String>,
}

/// The page of `run` and `summarize`.
pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let analysis = document.analysis;
    let superseded = analysis.reports.iter().zip(analysis.superseded());
    let superseded = superseded.filter_map(|(report, is)| is.then_some(&report.path));
    let superseded: HashSet<_> = superseded.collect();
    let reports = document.reports.iter();
    let (snapshots, reports): (Vec<_>, _) = reports.partition(|it| superseded.contains(&it.path));
    let latest = Document {
        reports,
        unchecked: document.unchecked.clone(),
        ..*document
    };
    Presentation::of_document(&latest, |shown| write_page(out, shown, &snapshots, None))
}

/// The page of the gate, whose findings have met its baseline and its budgets.
pub fn write_verdict(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let verdict = shown.verdict;
    let allowed = verdict.gaps.iter().filter(|gap| gap.is_allowed);
    let remarks = [shown.conclusion()]
        .into_iter()
        .chain(verdict.failures.iter().map(escaped))
        .chain(verdict.budgets.iter().map(wording::budget))
        .chain(allowed.map(|gap| format!("Allowed unchecked: {}", wording::gap(gap))));
    let gate = GateVerdict {
        outcome: verdict.outcome(),
        remarks: remarks.collect(),
    };
    write_page(out, shown, &[], Some(gate))
}

/// `snapshots` are earlier dumps of the verdict's processes. They can be looked at, and do not count.
fn write_page(
    out: &mut Output<'_>,
    shown: &Presentation<'_>,
    snapshots: &[&Report],
    gate: Option<GateVerdict>,
) -> io::Result<()> {
    let (verdict, mut policy, mut tables) =
        (shown.verdict, shown.policy.clone(), Tables::default());
    // The gate's `--show-leak-kinds` adds notes, and its default would leave the flame graph empty.
    policy.show_leak_kinds.take_if(|_| gate.is_some());
    let latest = verdict.reports.iter().map(|report| (report, false));
    let reports = latest.chain(snapshots.iter().map(|report| (report, true)));
    let processes =
        reports.map(|(report, is_superseded)| process(&mut tables, report, &policy, is_superseded));
    let mut error_kinds = KINDS.to_vec();
    error_kinds.retain(|&kind| policy.errors_for_leak_kinds.contains(kind));
    let earliest = verdict.reports.iter().map(|report| &report.dump.process);
    let earliest = earliest.min_by_key(|process| (process.started_unix_ms, process.pid));
    let gaps = verdict.gaps.iter().filter(|gap| !gap.is_allowed);
    let gaps = gaps.map(|gap| format!("NOT CHECKED: {}", wording::gap(gap)));
    let page = Page {
        spaces: Space::ALL
            .into_iter()
            .map(|it| described(it, &policy))
            .collect(),
        error_kinds: error_kinds.into_iter().map(kind_name).collect(),
        lists_leaks: policy.leak_check == LeakCheck::Full,
        title: String::from_iter(earliest.map(|it| CommandLine(&it.command).to_string())),
        problems: gaps.chain(verdict.obstacles.iter().map(escaped)).collect(),
        gate,
        processes: processes.collect(),
        findings: findings(&mut tables, shown),
        tables,
    };
    // Without a `<`, nothing can end the element or open a comment in it.
    let data = serde_json::to_string(&page)?.replace('<', "\\u003c");
    write!(out, "{HEAD}{data}{TAIL}")
}

fn described(space: Space, policy: &Policy) -> (String, Value) {
    let info = space.info();
    let counts = match info.unit {
        Unit::Count { singular, .. } => Some(singular),
        Unit::Bytes { .. } => None,
    };
    (
        info.key.to_owned(),
        json!({"heading": info.page_heading, "counts": counts, "is_judged": policy.judges(space)}),
    )
}
