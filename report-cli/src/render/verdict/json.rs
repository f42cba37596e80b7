//! The verdict as JSON. `docs/ci.md` describes it; fields may be added but never changed.

use super::{Presentation, wording};
use crate::gate::{BaselineState, Evidence, Finding};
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
    let primary_frame = shown.sources.primary_frame(finding.stack);
    let position = primary_frame.and_then(|frame| shown.sources.position(frame, true));
    let mut value = json!({
        "rule": wording::rule(finding),
        "standing": finding.standing,
        "baseline": finding.baseline_state.map(|baseline_state| match baseline_state {
            BaselineState::New => "new",
            BaselineState::Larger { .. } => "larger",
            BaselineState::Known => "known",
        }),
        "message": shown.message(finding),
        "function": primary_frame.and_then(|frame| frame.symbol.function.as_deref()),
        "file": position.as_ref().map(|at| &at.path),
        "line": position.as_ref().and_then(|at| at.line),
        "processes": finding.shares.len(),
        "stack": StackJson(finding.stack),
    });
    match finding.evidence {
        Evidence::Leak(_, record) => {
            value["bytes"] = record.direct.bytes.into();
            value["blocks"] = record.direct.blocks.into();
            value["indirect_bytes"] = record.indirect_bytes.into();
        }
        Evidence::Growth(site) => {
            value["bytes"] = site.live.bytes.into();
            value["blocks"] = site.live.blocks.into();
        }
        Evidence::Error(error) => {
            value["count"] = error.count.into();
            value["allocated_at"] = json!(error.allocated_at.as_ref().map(StackJson));
            value["freed_at"] = json!(error.freed_at.as_ref().map(StackJson));
        }
    }
    value
}
