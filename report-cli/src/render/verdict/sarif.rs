//! SARIF 2.1.0, as GitHub's code scanning and editors' viewers read it.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::findings::{Evidence, Finding};
use crate::gate::{BaselineState, Judged, Outcome, Signer, Standing};
use crate::render::Output;
use crate::report::Space;
use crate::report::attribution::Attribution;
use crate::symbolize::{Frame, Stack, authorship};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "%SRCROOT%";
/// GitHub keeps 5,000 results of a run, and refuses a file of more than 10 MB. The rest of the
/// bytes are left for rules and notifications.
const MAX_RESULTS: usize = 5000;
const MAX_RESULT_BYTES: usize = 9_000_000;
const MAX_NOTIFICATIONS: usize = 200;
const MAX_MESSAGE_CHARACTERS: usize = 1000;
const MAX_TESTS: usize = 20;
const MAX_FRAMES: usize = 24;

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let verdict = shown.verdict;
    let is_listed = |judged: &&Judged<'_>| match judged.standing {
        Standing::Shown => judged.finding.lead().space().is_some_and(Space::is_system),
        standing => standing < Standing::Shown,
    };
    let findings = Vec::from_iter(verdict.findings.iter().filter(is_listed));
    let (mut results, mut rules, mut bytes) = (Vec::new(), BTreeMap::new(), 0);
    let mut signer = Signer::default();
    for judged in findings.iter().take(MAX_RESULTS) {
        let result = to_raw_value(&result(shown, judged, &mut signer))?;
        bytes += result.get().len();
        if bytes > MAX_RESULT_BYTES {
            break;
        }
        results.push(result);
        rules
            .entry(wording::rule(&judged.finding))
            .or_insert_with(|| rule(&judged.finding));
    }
    let left_out = findings.len() - results.len();
    let root = encoded(shown.sources.root().as_os_str().as_bytes());
    let run = Run {
        rest: json!({
            "tool": {"driver": {
                "name": "leakshim",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(rules.values()),
            }},
            "originalUriBaseIds": {ROOT: {"uri": format!("file://{}/", root.trim_end_matches('/'))}},
            "invocations": [{
                "executionSuccessful": verdict.outcome() != Outcome::Unchecked,
                "toolExecutionNotifications": notifications(shown, left_out),
            }],
        }),
        results,
    };
    let log = Log {
        schema: SCHEMA,
        version: "2.1.0",
        runs: [run],
    };
    serde_json::to_writer(&mut *out, &log)?;
    writeln!(out)
}

#[derive(Serialize)]
struct Log {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run; 1],
}

#[derive(Serialize)]
struct Run {
    #[serde(flatten)]
    rest: Value,
    /// Already text, since their size had to be measured.
    results: Vec<Box<RawValue>>,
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
    let (help, tags) = match finding.lead().evidence {
        Evidence::Leak(..) => (
            "What was allocated here had not been released when the program ended.",
            vec!["reliability", "external/cwe/cwe-401"],
        ),
        Evidence::Growth(..) => (
            "What is allocated here kept piling up for as long as the program ran.",
            vec!["reliability", "external/cwe/cwe-770"],
        ),
        Evidence::Crash(_) => ("A process died of a signal here.", vec!["reliability"]),
        Evidence::Error(..) => (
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

fn notifications(shown: &Presentation<'_>, left_out: usize) -> Vec<Value> {
    let verdict = shown.verdict;
    let gaps = verdict.gaps.iter().map(|gap| {
        let level = if gap.is_allowed { "note" } else { "error" };
        (level, format!("Not checked: {}", wording::gap(gap)))
    });
    let others = verdict.obstacles.iter().chain(&verdict.failures);
    let others = others.map(|sentence| ("error", Escaped(sentence).to_string()));
    let mut all = Vec::from_iter(gaps.chain(others));
    all.sort_by_key(|(level, _)| *level != "error");
    let unlisted = all.split_off(all.len().min(MAX_NOTIFICATIONS)).len();
    for (count, noun) in [(left_out, "smaller findings"), (unlisted, "notifications")] {
        let text = format!(
            "{count} {noun} were left out to stay within GitHub's limits; --format=json has all."
        );
        all.extend((count > 0).then_some(("warning", text)));
    }
    let notification = |(level, text): (_, String)| json!({"level": level, "message": message(&wording::cut(&text, MAX_MESSAGE_CHARACTERS))});
    all.into_iter().map(notification).collect()
}

fn result(shown: &Presentation<'_>, judged: &Judged<'_>, signer: &mut Signer) -> Value {
    let (finding, processes) = (&judged.finding, judged.finding.shares().len());
    let mut text = shown.message(finding);
    let mut stacks = vec![stack(shown, finding.lead().stack(), "The call")];
    let related = shown.related(finding).into_iter();
    stacks.extend(related.map(|(line, other)| stack(shown, other, &line)));
    let tests = Vec::from_iter(finding.tests().into_iter().take(MAX_TESTS));
    let mut properties = json!({"processes": processes, "tests": tests});
    match wording::total(finding) {
        Some(total) => {
            properties["bytes"] = total.direct.bytes.into();
            properties["blocks"] = total.direct.blocks.into();
            properties["indirectBytes"] = total.indirect_bytes.into();
        }
        None => properties["count"] = finding.occurrences().into(),
    }
    if let all @ 2.. = shown.verdict.reports.len() {
        text += &format!(", in {processes} of {all} processes");
    }
    text.extend(
        shown
            .explanation(finding)
            .iter()
            .map(|line| format!("\n{line}")),
    );
    let mut result = json!({
        "ruleId": wording::rule(finding),
        "level": if judged.standing == Standing::Fails { "error" } else { "note" },
        "message": message(&text),
        "locations": [location(shown, shown.primary_frame(finding), true)],
        "stacks": stacks,
        "partialFingerprints": {"leakshimSite/v1": signer.short(finding.lead()).fingerprint()},
        "properties": properties,
    });
    if let Some(baseline_state) = judged.baseline_state {
        result["baselineState"] = json!(match baseline_state {
            BaselineState::New => "new",
            BaselineState::Larger { .. } => "updated",
            BaselineState::Known => "unchanged",
        });
    }
    result
}

fn stack(shown: &Presentation<'_>, stack: &Stack, name: &str) -> Value {
    // The standard library's frames must not crowd out the user's.
    let skipped = Attribution::innermost(stack, &[]).first;
    let frames = authorship::frames(stack)
        .into_iter()
        .take(MAX_FRAMES.min(shown.policy.num_callers.into()) + skipped)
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
