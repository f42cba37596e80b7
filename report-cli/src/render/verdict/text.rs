//! The verdict for a person who reads a CI log. A finding begins as a compiler's message does.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::{Outcome, Standing, What};
use crate::render::text::suppressions;
use std::io::{self, Write};

pub fn write(out: &mut dyn Write, shown: &Presentation<'_>) -> io::Result<()> {
    let (verdict, verbose) = (shown.verdict, !shown.options.quiet);
    let mut lines = Vec::new();
    for (standing, level) in [(Standing::Shown, "note"), (Standing::Fails, "error")] {
        for finding in verdict.with(standing) {
            if verbose || standing == Standing::Fails {
                let place = shown.lead(finding).map(|(place, _)| place);
                let place = place.unwrap_or_else(|| "leakshim".to_owned());
                lines.push(format!("{place}: {level}: {}", shown.message(finding)));
                lines.extend(shown.details(finding));
                let proposal = match finding.what {
                    What::Leak(_, record) => shown.policy.suppressions.for_record(record),
                    What::Growth(site) => shown.policy.suppressions.for_growth(&site.stack),
                    What::Error(error) => shown.policy.suppressions.for_error(error),
                };
                let proposal = proposal.map(|entry| entry.to_string()).unwrap_or_default();
                lines.extend(proposal.lines().map(str::to_owned));
                lines.push(String::new());
            }
        }
    }
    let mut remark = |text: String| lines.push(format!("leakshim: {text}"));
    if verbose {
        shown
            .gone()
            .for_each(|entry| remark(format!("gone since the baseline: {entry}")));
    }
    if shown.options.show_error_list {
        let listed = suppressions::listed(verdict.merged.reports, shown.policy);
        listed.into_iter().for_each(&mut remark);
    }
    for budget in &verdict.budgets {
        if verbose || budget.used > budget.limit {
            remark(wording::budget(budget));
        }
    }
    for gap in &verdict.gaps {
        match gap.is_allowed {
            false => remark(format!("NOT CHECKED: {}", wording::gap(gap))),
            true if verbose => remark(format!("allowed unchecked: {}", wording::gap(gap))),
            true => {}
        }
    }
    if verdict.gaps.iter().any(|gap| !gap.is_allowed) && !verdict.merged.reports.is_empty() {
        remark("To accept a program that cannot be checked, use --allow-unchecked=NAME".to_owned());
    }
    for sentence in verdict.obstacles.iter().chain(&verdict.failures) {
        remark(Escaped(sentence).to_string());
    }
    if verbose || verdict.outcome() != Outcome::Passed {
        remark(shown.conclusion());
    }
    let mut lines = lines.iter();
    lines.try_for_each(|line| writeln!(out, "{}", inert(line)))
}

/// CI runners obey a line that begins `::`, and `##[` or `##vso[` anywhere in one.
fn inert(line: &str) -> String {
    let line = line.replace("##", "#\\x23");
    match line.trim_start().starts_with("::") {
        true => format!("./{line}"),
        false => line,
    }
}
