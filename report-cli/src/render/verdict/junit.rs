//! JUnit XML: a test case for each finding and each unchecked process, and one for the verdict.

use super::{Presentation, wording};
use crate::escape::{Escaped, Xml};
use crate::gate::{Finding, Outcome, Standing};
use std::collections::HashMap;
use std::io::{self, Write};

#[derive(Default)]
struct Case {
    class: String,
    name: String,
    /// Attributes that name the source line.
    place: String,
    /// `failure`, `error` or `skipped`; or `None` for a case that passed.
    element: Option<&'static str>,
    message: String,
    lines: Vec<String>,
}

pub fn write(out: &mut dyn Write, shown: &Presentation<'_>) -> io::Result<()> {
    let cases = cases(shown);
    let count = |element| {
        cases
            .iter()
            .filter(|it| it.element == Some(element))
            .count()
    };
    let (tests, failures, errors) = (cases.len(), count("failure"), count("error"));
    let totals =
        format!(r#"name="leakshim" tests="{tests}" failures="{failures}" errors="{errors}""#);
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<testsuites {totals}>")?;
    writeln!(
        out,
        r#"  <testsuite {totals} skipped="{}">"#,
        count("skipped")
    )?;
    let mut uses = HashMap::new();
    for case in &cases {
        // GitLab keeps only one of the cases that share a name.
        let number = uses.entry((&case.class, &case.name)).or_insert(0);
        *number += 1;
        let suffix = Some(format!(" ({number})")).filter(|_| *number > 1);
        let (class, name, suffix) = (
            Xml(&case.class),
            Xml(&case.name),
            suffix.unwrap_or_default(),
        );
        write!(
            out,
            r#"    <testcase classname="leakshim.{class}" name="{name}{suffix}""#
        )?;
        writeln!(out, r#"{} time="0">"#, case.place)?;
        if let Some(element) = case.element {
            write!(out, r#"      <{element} message="{}">"#, Xml(&case.message))?;
            for line in &case.lines {
                writeln!(out, "{}", Xml(line))?;
            }
            writeln!(out, "</{element}>")?;
        }
        writeln!(out, "    </testcase>")?;
    }
    writeln!(out, "  </testsuite>\n</testsuites>")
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
    let lead = shown.sources.lead(finding.stack);
    let position = lead.and_then(|frame| shown.sources.position(frame, true));
    let place = position.map(|at| {
        let line = at.line.map(|line| format!(r#" line="{line}""#));
        format!(r#" file="{}"{}"#, Xml(&at.path), line.unwrap_or_default())
    });
    // A name without a line or a size keeps the case's history across commits.
    let signature = &finding.signature;
    let name = signature.callers.first().map(ToString::to_string);
    let message = shown.message(finding);
    Case {
        class: wording::rule(finding),
        name: name.unwrap_or_else(|| signature.entry.clone()),
        place: place.unwrap_or_default(),
        element: Some(match finding.standing {
            Standing::Fails => "failure",
            _ => "skipped",
        }),
        lines: [vec![message.clone()], shown.details(finding)].concat(),
        message,
    }
}
