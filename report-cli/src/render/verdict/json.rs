//! The verdict as JSON. `docs/ci.md` describes it; fields may be added but never changed.

use super::{Presentation, wording};
use crate::findings::{Diagnosis, Evidence, Finding};
use crate::gate::{BaselineState, Judged};
use crate::render::Output;
use crate::render::json::StackJson;
use crate::symbolize::Stack;
use serde::{Serialize, Serializer};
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
    let rest = json!({
        "leakshim_verdict": VERSION,
        "outcome": verdict.outcome(),
        "processes": verdict.reports.len(),
        "unchecked": Vec::from_iter(gaps),
        "obstacles": verdict.obstacles,
        "failures": verdict.failures,
        "budgets": verdict.budgets,
        "gone": Vec::from_iter(shown.gone()),
    });
    // There may be very many findings, so each is written as soon as it is made.
    write!(out, "{{\"findings\":[")?;
    for (index, judged) in verdict.findings.iter().enumerate() {
        write!(out, "{}", if index > 0 { "," } else { "" })?;
        out.write_all(&serde_json::to_vec(&finding(shown, judged))?)?;
    }
    writeln!(out, "],{}", &rest.to_string()[1..])
}

/// The keys that a finding shares with each of its lines.
fn line(shown: &Presentation<'_>, finding: &Finding<'_>) -> Value {
    let position = shown.position(finding);
    let frame = shown
        .location(finding)
        .map(|_| shown.primary_frame(finding));
    let mut value = json!({
        "rule": wording::rule(finding),
        "function": frame.and_then(|frame| frame.symbol.function.as_deref()),
        "file": position.as_ref().map(|at| &at.path),
        "line": position.as_ref().and_then(|at| at.line),
    });
    match wording::total(finding) {
        Some(total) => {
            value["bytes"] = total.direct.bytes.into();
            value["blocks"] = total.direct.blocks.into();
            value["indirect_bytes"] = total.indirect_bytes.into();
        }
        None => value["count"] = finding.occurrences().into(),
    }
    value
}

/// The stack is most of a finding, and is written without being made a [`Value`] first.
#[derive(Serialize)]
struct FindingJson {
    #[serde(flatten)]
    rest: Value,
    #[serde(serialize_with = "write_stack")]
    stack: Stack,
}

fn write_stack<S: Serializer>(stack: &Stack, serializer: S) -> Result<S::Ok, S::Error> {
    StackJson(stack).serialize(serializer)
}

fn finding(shown: &Presentation<'_>, judged: &Judged<'_>) -> FindingJson {
    let finding = &judged.finding;
    let stack = |stack: &Stack| json!(StackJson(&stack.cut(shown.policy.num_callers.into())));
    let mut value = line(shown, finding);
    value["standing"] = json!(judged.standing);
    value["baseline"] = json!(judged.baseline_state.map(|state| match state {
        BaselineState::New => "new",
        BaselineState::Larger { .. } => "larger",
        BaselineState::Known => "known",
    }));
    value["message"] = shown.message(finding).into();
    value["processes"] = finding.shares().len().into();
    value["command"] = json!(finding.lead().report.dump.process.command);
    value["tests"] = json!(finding.tests());
    value["stacks"] = finding.stack_count().into();
    value["lines"] = finding
        .lines(shown.policy)
        .iter()
        .map(|it| line(shown, it))
        .collect();
    value["diagnosis"] = json!(finding.diagnosis().map(|diagnosis| match diagnosis {
        Diagnosis::Cycle(_) => "cycle",
        Diagnosis::MissingVirtualDestructor(_) => "missing_virtual_destructor",
        Diagnosis::SkippedDestructor => "skipped_destructor",
    }));
    if let Evidence::Growth(holder, _) = finding.lead().evidence {
        value["holder"] = json!(holder.root.as_ref().map(|root| &root.name));
        value["fate"] = json!(holder.fate);
    }
    if let Evidence::Error(_, error) = finding.lead().evidence {
        value["allocated_at"] = json!(error.allocated_at.as_ref().map(stack));
        value["freed_at"] = json!(error.freed_at.as_ref().map(stack));
    }
    let stack = match finding.lead().evidence {
        Evidence::Growth(_, site) => site.stack.clone(),
        _ => finding.lead().stack().cut(shown.policy.num_callers.into()),
    };
    FindingJson { rest: value, stack }
}
