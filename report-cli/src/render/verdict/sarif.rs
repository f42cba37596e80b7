//! SARIF 2.1.0, as GitHub's code scanning and editors' viewers read it.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::{BaselineState, Evidence, Finding, Outcome, Standing};
use crate::render::Output;
use crate::symbolize::{Frame, Stack, authorship};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "%SRCROOT%";

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let verdict = shown.verdict;
    let findings = verdict.findings.iter();
    let findings: Vec<_> = findings
        .filter(|it| it.standing != Standing::Shown)
        .collect();
    let rules = findings.iter().map(|it| (wording::rule(it), rule(it)));
    let rules: BTreeMap<_, _> = rules.collect();
    let root = encoded(shown.sources.root().as_os_str().as_bytes());
    let log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "leakshim",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(rules.values()),
            }},
            "originalUriBaseIds": {ROOT: {"uri": format!("file://{}/", root.trim_end_matches('/'))}},
            "invocations": [{
                "executionSuccessful": verdict.outcome() != Outcome::Unchecked,
                "toolExecutionNotifications": notifications(shown),
            }],
            "results": Vec::from_iter(findings.iter().map(|it| result(shown, it))),
        }],
    });
    writeln!(out, "{log:#}")
}

/// In a message, braces would be placeholders and `[a](b)` a link.
fn message(text: &str) -> Value {
    let mut text = text.replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text = text
            .replace('\\', "\\\\")
            .replace('[', "\\[")
            .replace(']', "\\]");
    }
    json!({"text": text})
}

fn encoded(path: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~+".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.iter().map(spell).collect()
}

fn rule(finding: &Finding<'_>) -> Value {
    let (title, id) = (wording::title(finding), wording::rule(finding));
    let (help, tags) = match finding.evidence {
        Evidence::Leak(..) => (
            "What was allocated here had not been released when the program ended.",
            vec!["reliability", "external/cwe/cwe-401"],
        ),
        Evidence::Growth(_) => (
            "What is allocated here kept piling up for as long as the program ran.",
            vec!["reliability", "external/cwe/cwe-770"],
        ),
        Evidence::Error(_) => (
            "The program misused a block of memory at or before this call.",
            vec!["reliability"],
        ),
    };
    json!({
        "id": id,
        "shortDescription": message(&title),
        "fullDescription": message(help),
        "help": message(help),
        "defaultConfiguration": {"level": "error"},
        "properties": {"tags": tags},
    })
}

fn notifications(shown: &Presentation<'_>) -> Vec<Value> {
    let verdict = shown.verdict;
    let gaps = verdict.gaps.iter().map(|gap| {
        let level = if gap.is_allowed { "note" } else { "error" };
        (level, format!("Not checked: {}", wording::gap(gap)))
    });
    let others = verdict.obstacles.iter().chain(&verdict.failures);
    let others = others.map(|sentence| ("error", Escaped(sentence).to_string()));
    let notification =
        |(level, text): (_, String)| json!({"level": level, "message": message(&text)});
    gaps.chain(others).map(notification).collect()
}

fn result(shown: &Presentation<'_>, finding: &Finding<'_>) -> Value {
    let primary_frame = shown.sources.primary_frame(finding.stack);
    // GitHub refuses a result that names no file.
    let primary_frame = primary_frame.or(finding.stack.frames().next());
    let mut text = shown.message(finding);
    let mut stacks = vec![stack(shown, finding.stack, "The call")];
    let related = wording::related(finding).into_iter();
    stacks.extend(related.map(|(line, other)| stack(shown, other, &line)));
    let mut properties = json!({"processes": finding.shares.len()});
    match finding.evidence {
        Evidence::Leak(_, record) => {
            properties["bytes"] = record.direct.bytes.into();
            properties["blocks"] = record.direct.blocks.into();
            properties["indirectBytes"] = record.indirect_bytes.into();
        }
        Evidence::Growth(site) => {
            properties["bytes"] = site.live.bytes.into();
            properties["blocks"] = site.live.blocks.into();
        }
        Evidence::Error(error) => {
            properties["count"] = error.count.into();
        }
    }
    if let all @ 2.. = shown.verdict.merged.reports.len() {
        text += &format!(", in {} of {all} processes", finding.shares.len());
    }
    let mut result = json!({
        "ruleId": wording::rule(finding),
        "level": if finding.standing == Standing::Fails { "error" } else { "note" },
        "message": message(&text),
        "locations": Vec::from_iter(primary_frame.map(|frame| location(shown, frame, true))),
        "stacks": stacks,
        "partialFingerprints": {"leakshimSite/v1": finding.signature.fingerprint()},
        "properties": properties,
    });
    if let Some(baseline_state) = finding.baseline_state {
        result["baselineState"] = json!(match baseline_state {
            BaselineState::New => "new",
            BaselineState::Larger { .. } => "updated",
            BaselineState::Known => "unchanged",
        });
    }
    result
}

fn stack(shown: &Presentation<'_>, stack: &Stack, name: &str) -> Value {
    let frames = authorship::frames(stack)
        .into_iter()
        .map(|(frame, is_own)| {
            let mut value = json!({"location": location(shown, frame, is_own)});
            if let Some(object) = frame.object() {
                value["module"] = Escaped(object).to_string().into();
            }
            value
        });
    json!({"message": message(name), "frames": Vec::from_iter(frames)})
}

fn location(shown: &Presentation<'_>, frame: Frame<'_>, is_own: bool) -> Value {
    let position = shown.sources.position(frame, is_own);
    let line = position.as_ref().and_then(|at| at.line);
    let (path, is_in_repository) = match position {
        Some(at) => (at.path, at.is_in_repository),
        None => {
            let binary = frame.object().unwrap_or("unknown");
            let relative = shown.sources.relative(binary).filter(|_| is_own);
            relative.map_or((binary.to_owned(), false), |path| (path, true))
        }
    };
    let uri = encoded(path.as_bytes());
    let artifact = match is_in_repository {
        true => json!({"uri": uri, "uriBaseId": ROOT}),
        false if uri.starts_with('/') => json!({"uri": format!("file://{uri}")}),
        false => json!({"uri": uri}),
    };
    let mut physical = json!({"artifactLocation": artifact});
    if let Some(line) = line {
        physical["region"] = json!({"startLine": line});
    }
    json!({
        "physicalLocation": physical,
        "logicalLocations": [{"fullyQualifiedName": wording::function(frame), "kind": "function"}],
    })
}
