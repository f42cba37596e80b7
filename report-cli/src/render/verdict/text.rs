//! The verdict for a person who reads a CI log. A finding begins as a compiler's message does.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::{Evidence, Finding, Outcome, Standing};
use crate::render::colour::{Output, Style};
use crate::render::text::suppressions;
use std::io::{self, Write};

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let (verdict, verbose) = (shown.verdict, !shown.options.quiet);
    let notes = verdict.with(Standing::Shown).filter(|_| verbose);
    for found in notes.chain(verdict.with(Standing::Fails)) {
        finding(out, shown, found)?;
    }
    let mut remark = |style, text: &str| {
        out.styled(
            style,
            format_args!("leakshim: {}", without_ci_commands(text)),
        )?;
        writeln!(out)
    };
    for entry in shown.gone().filter(|_| verbose) {
        remark(Style::Plain, &format!("gone since the baseline: {entry}"))?;
    }
    if shown.options.show_error_list {
        for line in suppressions::listed(verdict.merged.reports, shown.policy) {
            remark(Style::Plain, &line)?;
        }
    }
    for budget in &verdict.budgets {
        if verbose || budget.used > budget.limit {
            remark(Style::Plain, &wording::budget(budget))?;
        }
    }
    for gap in &verdict.gaps {
        match gap.is_allowed {
            false => remark(Style::Alarm, &format!("NOT CHECKED: {}", wording::gap(gap)))?,
            true if verbose => remark(
                Style::Plain,
                &format!("allowed unchecked: {}", wording::gap(gap)),
            )?,
            true => {}
        }
    }
    if verdict.gaps.iter().any(|gap| !gap.is_allowed) && !verdict.merged.reports.is_empty() {
        let advice = "To accept a program that cannot be checked, use --allow-unchecked=NAME";
        remark(Style::Plain, advice)?;
    }
    for sentence in verdict.obstacles.iter().chain(&verdict.failures) {
        remark(Style::Plain, &Escaped(sentence).to_string())?;
    }
    match verdict.outcome() {
        Outcome::Passed if verbose => remark(Style::Success, &shown.conclusion()),
        Outcome::Passed => Ok(()),
        Outcome::Failed | Outcome::Unchecked => remark(Style::Alarm, &shown.conclusion()),
    }
}

fn finding(
    out: &mut Output<'_>,
    shown: &Presentation<'_>,
    finding: &Finding<'_>,
) -> io::Result<()> {
    let place = shown.primary_location(finding).map(|(place, _)| place);
    let place = path_without_ci_commands(place.as_deref().unwrap_or("leakshim"));
    if finding.standing == Standing::Fails {
        out.styled(Style::Heading, place)?;
        out.styled(Style::Alarm, ": error:")?;
    } else {
        write!(out, "{place}: note:")?;
    }
    writeln!(out, " {}", without_ci_commands(&shown.message(finding)))?;
    let generated_suppression = match finding.evidence {
        Evidence::Leak(_, record) => record.generated_suppression(shown.policy),
        Evidence::Growth(site) => site.generated_suppression(shown.policy),
        Evidence::Error(error) => error.generated_suppression(shown.policy),
    };
    let generated_suppression = generated_suppression
        .map(|entry| entry.to_string())
        .unwrap_or_default();
    let details = shown.details(finding);
    // Each of these lines begins with words of our own.
    for line in details
        .iter()
        .map(String::as_str)
        .chain(generated_suppression.lines())
    {
        writeln!(out, "{}", without_ci_commands(line))?;
    }
    writeln!(out)
}

/// CI runners obey `##[` and `##vso[` anywhere in a line.
fn without_ci_commands(text: &str) -> String {
    text.replace("##", "#\\x23")
}

/// A path that can begin a line, before a colon. CI runners obey a line that begins with `::`.
fn path_without_ci_commands(path: &str) -> String {
    match format!("{path}:").trim_start().starts_with("::") {
        true => format!("./{}", without_ci_commands(path)),
        false => without_ci_commands(path),
    }
}
