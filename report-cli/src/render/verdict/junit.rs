//! JUnit XML: a case for each test, each finding that is no test's, each unchecked process, and the
//! verdict.

use super::sources::Position;
use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::findings::{self, Finding};
use crate::gate::{Judged, Outcome, Signer, Standing};
use crate::render::Output;
use crate::render::xml_writer::XmlWriter;
use crate::report::Report;
use std::collections::{BTreeMap, HashMap};
use std::io::{self};

/// How many findings are described in one test's case, and how many without a test get a case.
const MAX_FINDINGS_OF_TEST: usize = 5;
const MAX_OTHER_FINDINGS: usize = 5000;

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
    let (mut by_test, mut others) = (BTreeMap::new(), Vec::new());
    for report in verdict.reports {
        by_test
            .extend(findings::tests_of(report).map(|test| ((program(report), test), Vec::new())));
    }
    for judged in verdict
        .findings
        .iter()
        .filter(|it| it.standing < Standing::Shown)
    {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for site in &judged.finding.sites {
            parts
                .entry(site.test.map(|test| (program(site.report), test)))
                .or_default()
                .push(*site);
        }
        for (test, sites) in parts {
            let part = Judged {
                finding: Finding::new(sites),
                ..*judged
            };
            match test {
                Some(test) => by_test.entry(test).or_default().push(part),
                None => others.push(part),
            }
        }
    }
    let mut cases = Vec::from_iter(
        by_test
            .iter()
            .map(|(&test, findings)| of_test(shown, test, findings)),
    );
    let (mut signer, left_out) = (
        Signer::default(),
        others.split_off(others.len().min(MAX_OTHER_FINDINGS)),
    );
    cases.extend(
        others
            .iter()
            .map(|judged| of_finding(shown, judged, &mut signer)),
    );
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
    if let Some(first) = left_out.first() {
        let count = wording::counted(left_out.len(), "more finding is", "more findings are");
        add(
            "gate",
            "more findings",
            Some(element(first)),
            format!("{count} left out; --format=json has all."),
        );
    }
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

fn program(report: &Report) -> &str {
    report
        .dump
        .process
        .executable
        .rsplit('/')
        .next()
        .unwrap_or_default()
}

fn element(judged: &Judged<'_>) -> &'static str {
    match judged.standing {
        Standing::Fails => "failure",
        _ => "skipped",
    }
}

fn describe(shown: &Presentation<'_>, judged: &Judged<'_>) -> Vec<String> {
    [vec![shown.message(&judged.finding)], shown.details(judged)].concat()
}

/// A test without findings passes, and one whose findings are all tolerated is skipped.
fn of_test(
    shown: &Presentation<'_>,
    (program, test): (&str, &str),
    findings: &[Judged<'_>],
) -> Case {
    let described = findings.iter().take(MAX_FINDINGS_OF_TEST);
    let mut lines = Vec::from_iter(described.flat_map(|judged| describe(shown, judged)));
    if let rest @ 1.. = findings.len().saturating_sub(MAX_FINDINGS_OF_TEST) {
        lines.push(format!("And {rest} more; --format=json has all."));
    }
    Case {
        class: format!("tests.{program}"),
        name: test.to_owned(),
        position: findings
            .first()
            .and_then(|first| shown.position(&first.finding)),
        element: findings.first().map(element),
        message: lines.first().cloned().unwrap_or_default(),
        lines,
    }
}

fn of_finding(shown: &Presentation<'_>, judged: &Judged<'_>, signer: &mut Signer) -> Case {
    let finding = &judged.finding;
    // A name without a line or a size keeps the case's history across commits.
    let name = match shown.location(finding) {
        Some(_) => signer.caller(shown.primary_frame(finding)).to_string(),
        None => signer.short(finding.lead()).entry,
    };
    Case {
        class: wording::rule(finding),
        name,
        position: shown.position(finding),
        element: Some(element(judged)),
        message: shown.message(finding),
        lines: describe(shown, judged),
    }
}
