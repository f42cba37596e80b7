//! The verdict as JSON. `docs/ci.md` describes it; fields may be added but never changed.

use super::{Presentation, wording};
use crate::gate::{Finding, Novelty, What};
use crate::render::Output;
use crate::render::json::StackJson;
use serde_json::{Value, json};
use std::io::{self, Write};

const VERSION: u32 = 1;

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let verdict = shown.verdict;
    let gaps = verdict.gaps.iter().map(|gap| {
        let mut value = json!(gap.process);
        value["allowed"] = gap.is_allowed.into();
        value
    });
    let findings = verdict.findings.iter().map(|it| finding(shown, it));
    let root = json!({
        "leakshim_verdict": VERSION,
        "outcome": verdict.outcome(),
        "processes": verdict.merged.reports.len(),
        "findings": Vec::from_iter(findings),
        "unchecked": Vec::from_iter(gaps),
        "obstacles": verdict.obstacles,
        "failures": verdict.failures,
        "budgets": verdict.budgets,
        "gone": Vec::from_iter(shown.gone()),
    });
    writeln!(out, "{root}")
}

fn finding(shown: &Presentation<'_>, finding: &Finding<'_>) -> Value {
    let lead = shown.sources.lead(finding.stack);
    let position = lead.and_then(|frame| shown.sources.position(frame, true));
    let mut value = json!({
        "rule": wording::rule(finding),
        "standing": finding.standing,
        "baseline": finding.novelty.map(|novelty| match novelty {
            Novelty::New => "new",
            Novelty::Larger { .. } => "larger",
            Novelty::Known => "known",
        }),
        "message": shown.message(finding),
        "function": lead.and_then(|frame| frame.symbol.function.as_deref()),
        "file": position.as_ref().map(|at| &at.path),
        "line": position.as_ref().and_then(|at| at.line),
        "processes": finding.shares.len(),
        "stack": StackJson(finding.stack),
    });
    match finding.what {
        What::Leak(_, record) => {
            value["bytes"] = record.direct.bytes.into();
            value["blocks"] = record.direct.blocks.into();
            value["indirect_bytes"] = record.indirect_bytes.into();
        }
        What::Growth(site) => {
            value["bytes"] = site.live.bytes.into();
            value["blocks"] = site.live.blocks.into();
        }
        What::Error(error) => {
            value["count"] = error.count.into();
            value["allocated_at"] = json!(error.allocated_at.as_ref().map(StackJson));
            value["freed_at"] = json!(error.freed_at.as_ref().map(StackJson));
        }
    }
    value
}
