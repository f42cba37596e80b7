//! JUnit XML: a test case for each finding and each unchecked process, and one for the verdict.

use super::sources::Position;
use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::{Finding, Outcome, Standing};
use crate::render::Output;
use crate::render::xml_writer::XmlWriter;
use std::collections::HashMap;
use std::io::{self};

#[derive(Default)]
struct Case {
    class: String,
    name: String,
    position: Option<Position>,
    /// `failure`, `error` or `skipped`; or `None` for a case that passed.
    element: Option<&'static str>,
    message: String,
    lines: Vec<String>,
}

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let cases = cases(shown);
    let count = |element| {
        cases
            .iter()
            .filter(|it| it.element == Some(element))
            .count()
    };
    let mut totals = vec![
        ("name", "leakshim".to_owned()),
        ("tests", cases.len().to_string()),
        ("failures", count("failure").to_string()),
        ("errors", count("error").to_string()),
    ];
    let mut xml = XmlWriter::new(out, Some("UTF-8"), 0)?;
    xml.start_with("testsuites", &totals)?;
    totals.push(("skipped", count("skipped").to_string()));
    xml.start_with("testsuite", &totals)?;
    let mut uses = HashMap::new();
    for case in &cases {
        // GitLab keeps only one of the cases that share a name.
        let number = uses.entry((&case.class, &case.name)).or_insert(0);
        *number += 1;
        let name = match *number {
            1 => case.name.clone(),
            number => format!("{} ({number})", case.name),
        };
        let mut attributes = vec![
            ("classname", format!("leakshim.{}", case.class)),
            ("name", name),
        ];
        if let Some(Position { path, line, .. }) = &case.position {
            attributes.push(("file", path.clone()));
            attributes.extend(line.map(|line| ("line", line.to_string())));
        }
        attributes.push(("time", "0".to_owned()));
        xml.start_with("testcase", &attributes)?;
        if let Some(element) = case.element {
            xml.leaf_of_lines(element, &[("message", case.message.clone())], &case.lines)?;
        }
        xml.end()?;
    }
    xml.end()?;
    xml.end()
}

fn cases(shown: &Presentation<'_>) -> Vec<Case> {
    let verdict = shown.verdict;
    let judged = verdict
        .findings
        .iter()
        .filter(|it| it.standing != Standing::Shown);
    let mut cases: Vec<_> = judged.map(|it| finding(shown, it)).collect();
    let mut add = |class: &str, name: &str, element, message: String| {
        cases.push(Case {
            class: class.to_owned(),
            name: Escaped(name).to_string(),
            element,
            lines: vec![message.clone()],
            message,
            ..Case::default()
        });
    };
    for gap in &verdict.gaps {
        let element = if gap.is_allowed { "skipped" } else { "error" };
        add(
            "unchecked",
            &gap.process.program,
            Some(element),
            wording::gap(gap),
        );
    }
    for (sentences, element) in [
        (&verdict.obstacles, "error"),
        (&verdict.failures, "failure"),
    ] {
        for sentence in sentences {
            add(
                "gate",
                "verdict",
                Some(element),
                Escaped(sentence).to_string(),
            );
        }
    }
    if verdict.outcome() == Outcome::Passed {
        add("gate", "verdict", None, String::new());
    }
    cases
}

fn finding(shown: &Presentation<'_>, finding: &Finding<'_>) -> Case {
    let primary_frame = shown.sources.primary_frame(finding.stack);
    let position = primary_frame.and_then(|frame| shown.sources.position(frame, true));
    // A name without a line or a size keeps the case's history across commits.
    let signature = &finding.signature;
    let name = signature.callers.first().map(ToString::to_string);
    let message = shown.message(finding);
    Case {
        class: wording::rule(finding),
        name: name.unwrap_or_else(|| signature.entry.clone()),
        position,
        element: Some(match finding.standing {
            Standing::Fails => "failure",
            _ => "skipped",
        }),
        lines: [vec![message.clone()], shown.details(finding)].concat(),
        message,
    }
}
