//! The verdict for a person who reads a CI log. A finding begins as a compiler's message does.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::findings::Evidence;
use crate::gate::{Judged, Outcome, Standing};
use crate::number::Commas;
use crate::render::colour::{Output, Style};
use crate::render::text::{resident, suppressions};
use crate::report::Generate;
use std::collections::HashSet;
use std::io::{self, Write};

const SHOW_ALL: &str = "--max-findings=0 shows all";

pub fn write(out: &mut Output<'_>, shown: &Presentation<'_>) -> io::Result<()> {
    let (verdict, verbose) = (shown.verdict, !shown.options.quiet);
    // Generated suppressions are of use only if they are all there.
    let generates = shown.policy.suppressions.gen_suppressions == Generate::All;
    let limit = Some(shown.options.max_findings).filter(|&limit| limit > 0 && !generates);
    let limit = limit.unwrap_or(usize::MAX);
    let notes = verdict.with(Standing::Shown).filter(|_| verbose);
    let findings = Vec::from_iter(verdict.with(Standing::Fails).chain(notes));
    let (listed, left_out) = findings.split_at(limit.min(findings.len()));
    listed
        .iter()
        .try_for_each(|judged| finding(out, shown, judged))?;
    let mut remark = |style, text: &str| {
        out.styled(
            style,
            format_args!("leakshim: {}", without_ci_commands(text)),
        )?;
        writeln!(out)
    };
    if !left_out.is_empty() {
        remark(Style::Plain, &summary_of(left_out))?;
    }
    if verbose {
        for entry in shown.gone().take(limit) {
            remark(Style::Plain, &format!("gone since the baseline: {entry}"))?;
        }
        if let rest @ 1.. = verdict.gone.len().saturating_sub(limit) {
            remark(
                Style::Plain,
                &format!("and {} more are gone; {SHOW_ALL}", Commas(rest as u64)),
            )?;
        }
        [shown.note_on_tools(), shown.note_on_packages()]
            .into_iter()
            .flatten()
            .chain(shown.notes_on_interpreters())
            .chain(resident::notes(verdict.reports))
            .try_for_each(|note| remark(Style::Plain, &note))?;
    }
    if shown.options.show_error_list {
        for line in suppressions::listed(verdict.reports, shown.policy) {
            remark(Style::Plain, &line)?;
        }
    }
    for budget in &verdict.budgets {
        if verbose || budget.used > budget.limit {
            remark(Style::Plain, &wording::budget(budget))?;
        }
    }
    let kinds = [
        (true, Style::Plain, "allowed unchecked"),
        (false, Style::Alarm, "NOT CHECKED"),
    ];
    for (is_allowed, style, label) in kinds.into_iter().filter(|kind| verbose || !kind.0) {
        let mut gaps = verdict.gaps.iter().filter(|it| it.is_allowed == is_allowed);
        for gap in gaps.by_ref().take(limit) {
            remark(style, &format!("{label}: {}", wording::gap(gap)))?;
        }
        if let rest @ 1.. = gaps.count() as u64 {
            remark(
                style,
                &format!("{label}: {} more; {SHOW_ALL}", Commas(rest)),
            )?;
        }
    }
    if verdict.gaps.iter().any(|gap| !gap.is_allowed) && !verdict.reports.is_empty() {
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

fn summary_of(left_out: &[&Judged<'_>]) -> String {
    let failing = left_out.iter().filter(|it| it.standing == Standing::Fails);
    let errors = failing
        .clone()
        .filter(|it| wording::total(&it.finding).is_none())
        .count();
    let counts = [
        (failing.count() - errors, "smaller leak", "smaller leaks"),
        (errors, "error", "errors"),
        (
            left_out
                .iter()
                .filter(|it| it.standing != Standing::Fails)
                .count(),
            "note",
            "notes",
        ),
    ];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    let counts =
        Vec::from_iter(counts.map(|(count, one, many)| wording::counted(count, one, many)));
    format!("not shown: {}; {SHOW_ALL}", counts.join(", "))
}

fn finding(out: &mut Output<'_>, shown: &Presentation<'_>, judged: &Judged<'_>) -> io::Result<()> {
    let finding = &judged.finding;
    let place = path_without_ci_commands(shown.location(finding).as_deref().unwrap_or("leakshim"));
    if judged.standing == Standing::Fails {
        out.styled(Style::Heading, place)?;
        out.styled(Style::Alarm, ": error:")?;
    } else {
        write!(out, "{place}: note:")?;
    }
    writeln!(out, " {}", without_ci_commands(&shown.message(finding)))?;
    let source = shown
        .source_line(finding)
        .map(|(number, code)| format!("{number:>6} | {code}"));
    let entries = finding.sites.iter().filter_map(|site| match site.evidence {
        Evidence::Leak(_, record, _) => record.generated_suppression(shown.policy),
        Evidence::Growth(_, site) => site.generated_suppression(shown.policy),
        Evidence::Error(error, _) => error.generated_suppression(shown.policy),
        Evidence::Crash(_) => None,
    });
    let mut seen = HashSet::new();
    let entries = entries
        .map(|entry| entry.to_string())
        .filter(|entry| seen.insert(entry.clone()));
    // Each of these lines begins with words of our own.
    for text in source
        .into_iter()
        .chain(shown.details(judged))
        .chain(entries)
    {
        text.lines()
            .try_for_each(|line| writeln!(out, "{}", without_ci_commands(line)))?;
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
