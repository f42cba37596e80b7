//! The verdict for a person who reads a CI log. A finding begins as a compiler's message does.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::{Finding, Outcome, Standing, What};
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
        out.styled(style, format_args!("leakshim: {}", inert(text)))?;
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
    let place = shown.lead(finding).map(|(place, _)| place);
    let place = inert_path(place.as_deref().unwrap_or("leakshim"));
    if finding.standing == Standing::Fails {
        out.styled(Style::Heading, place)?;
        out.styled(Style::Alarm, ": error:")?;
    } else {
        write!(out, "{place}: note:")?;
    }
    writeln!(out, " {}", inert(&shown.message(finding)))?;
    let proposal = match finding.what {
        What::Leak(_, record) => record.proposal(shown.policy),
        What::Growth(site) => site.proposal(shown.policy),
        What::Error(error) => error.proposal(shown.policy),
    };
    let proposal = proposal.map(|entry| entry.to_string()).unwrap_or_default();
    let details = shown.details(finding);
    // Each of these lines begins with words of our own.
    for line in details.iter().map(String::as_str).chain(proposal.lines()) {
        writeln!(out, "{}", inert(line))?;
    }
    writeln!(out)
}

/// CI runners obey `##[` and `##vso[` anywhere in a line.
fn inert(text: &str) -> String {
    text.replace("##", "#\\x23")
}

/// A path that can begin a line, before a colon. CI runners obey a line that begins with `::`.
fn inert_path(path: &str) -> String {
    match format!("{path}:").trim_start().starts_with("::") {
        true => format!("./{}", inert(path)),
        false => inert(path),
    }
}
