//! A verdict with what is needed to show it, and the lines of a finding that all formats share.

use super::sources::SourcePaths;
use super::wording::{function, headline, related};
use crate::escape::Escaped;
use crate::gate::{self, BaselineState, Evidence, Finding, Outcome, Rules, Standing, Verdict};
use crate::number::Commas;
use crate::render::Document;
use crate::render::options::RenderOptions;
use crate::render::text::{explained, merged};
use crate::report::Policy;
use crate::symbolize::{Frame, Stack, authorship, names};

/// Frames shown of one stack, once the library frames have been folded.
const MAX_FRAMES: usize = 16;

pub struct Presentation<'a> {
    pub(super) verdict: &'a Verdict<'a>,
    pub(super) sources: SourcePaths,
    pub(super) policy: &'a Policy,
    pub options: &'a RenderOptions,
}

impl<'a> Presentation<'a> {
    pub fn new(verdict: &'a Verdict<'a>, policy: &'a Policy, options: &'a RenderOptions) -> Self {
        Self {
            verdict,
            sources: SourcePaths::new(options.source_root.as_deref()),
            policy,
            options,
        }
    }

    /// For `summarize` and `run`, which judge by the leak kinds alone.
    pub fn of_document<T>(document: &Document<'_>, show: impl FnOnce(&Presentation<'_>) -> T) -> T {
        let (analysis, rules) = (document.analysis, Rules::default());
        let merged = gate::merged(&document.reports, &analysis.policy);
        let verdict = Verdict::new(&merged, &document.unchecked, analysis, &rules, None);
        show(&Presentation::new(
            &verdict,
            &analysis.policy,
            document.options,
        ))
    }

    /// `src/a.c:12`, or the binary where there is no source position.
    fn place(&self, frame: Frame<'_>, is_own: bool) -> String {
        let place = match (self.sources.position(frame, is_own), frame.object()) {
            (Some(at), _) => at.path + &at.line.map_or(String::new(), |line| format!(":{line}")),
            (None, Some(object)) if frame.symbol.function.is_some() => object.to_owned(),
            (None, Some(object)) => format!("{object}+0x{:x}", frame.site.offset),
            (None, None) => format!("0x{:x}", frame.site.address),
        };
        Escaped(&place).to_string()
    }

    /// Where the user should look, and the function there.
    pub(super) fn primary_location(&self, finding: &Finding<'_>) -> Option<(String, String)> {
        let frame = self.sources.primary_frame(finding.stack)?;
        Some((self.place(frame, true), function(frame)))
    }

    pub(super) fn message(&self, finding: &Finding<'_>) -> String {
        let function = self
            .primary_location(finding)
            .map(|(_, name)| format!(", in {name}"));
        headline(finding) + &function.unwrap_or_default()
    }

    /// The stacks and the remarks that follow a finding's first line.
    pub(super) fn details(&self, finding: &Finding<'_>) -> Vec<String> {
        let mut lines = self.stack(finding.stack);
        for (line, stack) in related(finding) {
            lines.push(format!("  {line}"));
            lines.extend(self.stack(stack));
        }
        let reports = self.verdict.merged.reports;
        lines.extend(self.holders(finding));
        if reports.len() > 1 {
            let spread = merged::spread(reports, finding.shares);
            lines.push(format!("  Seen {spread}"));
        }
        let figures = |amount| finding.signature.subject.figures(amount);
        match finding.baseline_state {
            Some(BaselineState::New) => lines.push("  New: it is not in the baseline".to_owned()),
            Some(BaselineState::Larger { was, is }) => lines.push(format!(
                "  Larger: one process has {} from these functions, and the baseline {}",
                figures(is),
                figures(was)
            )),
            Some(BaselineState::Known) | None => {}
        }
        lines
    }

    /// What holds the blocks, or last did, in the first process that has them.
    fn holders(&self, finding: &Finding<'_>) -> Vec<String> {
        let report = self.verdict.merged.reports[finding.shares[0].process];
        let (paths, cause) = match finding.evidence {
            Evidence::Leak(section, record) => (
                report.holders.of_record(record),
                report.cause_of(section.space, record),
            ),
            Evidence::Growth(site) => (report.holders.paths(&site.held_by), None),
            Evidence::Error(_) => return Vec::new(),
        };
        let held = |path| format!("  Held by {}", Escaped(&explained::describe(path)));
        let mut lines = Vec::from_iter(paths.first().map(held));
        if let Some(holder) = cause.and_then(|cause| cause.holders.first()) {
            lines.push(format!(
                "  The last known pointers were in {} allocated",
                explained::blocks(holder)
            ));
            lines.extend(self.stack(&holder.allocated_at));
            lines.push(format!("  {}", explained::freed(holder)));
            lines.extend(self.stack(&holder.freed_at));
        }
        lines
    }

    /// Begins at the user's own frame, and says through what that reached the allocator.
    fn stack(&self, stack: &Stack) -> Vec<String> {
        let frames = authorship::frames(stack);
        let first = frames.iter().position(|(_, is_own)| *is_own).unwrap_or(0);
        let mut lines = Vec::new();
        for run in frames[first..].chunk_by(|inner, outer| inner.1 == outer.1) {
            if let [(_, false), _, _, ..] = run {
                lines.push(format!("    by {} library frames", run.len()));
                continue;
            }
            for &(frame, is_own) in run {
                let word = if lines.is_empty() { "at" } else { "by" };
                let (function, place) = (function(frame), self.place(frame, is_own));
                lines.push(format!("    {word} {function} ({place})"));
            }
        }
        if lines.len() > MAX_FRAMES + 1 {
            lines.truncate(MAX_FRAMES);
            lines.push("    and more callers".to_owned());
        }
        let name = |index: usize| {
            let name = names::plain(frames[index].0.symbol);
            Escaped(name.as_deref().unwrap_or("a library")).to_string()
        };
        match first {
            0 => {}
            1 => lines[0] += &format!(", calling {}", name(0)),
            _ => lines[0] += &format!(", calling {} through {}", name(0), name(first - 1)),
        }
        lines
    }

    pub(super) fn gone(&self) -> impl Iterator<Item = String> {
        self.verdict.gone.iter().map(|(signature, was)| {
            let caller = signature.callers.first().map(ToString::to_string);
            let caller = caller.unwrap_or_else(|| signature.entry.clone());
            let (subject, figures) = (&signature.subject, signature.subject.figures(*was));
            Escaped(&format!("{subject}: {figures}, in {caller}")).to_string()
        })
    }

    /// The verdict in one line.
    pub(super) fn conclusion(&self) -> String {
        let verdict = self.verdict;
        let counted = |count: usize, one: &str, many: &str| {
            let noun = if count == 1 { one } else { many };
            format!("{} {noun}", Commas(count as u64))
        };
        let failing = counted(verdict.with(Standing::Fails).count(), "finding", "findings");
        let processes = counted(verdict.merged.reports.len(), "process", "processes");
        let gaps = |is_allowed| {
            verdict
                .gaps
                .iter()
                .filter(move |gap| gap.is_allowed == is_allowed)
        };
        let others = [
            (gaps(false).count(), "not checked"),
            (gaps(true).count(), "allowed unchecked"),
            (
                verdict.with(Standing::InBaseline).count(),
                "in the baseline",
            ),
            (
                verdict.with(Standing::WithinBudget).count(),
                "within budget",
            ),
            (verdict.gone.len(), "gone"),
        ];
        let others = others.iter().filter(|(count, _)| *count > 0);
        let others = others.map(|&(count, words)| format!("; {}", counted(count, words, words)));
        let word = match verdict.outcome() {
            Outcome::Passed => "PASSED",
            Outcome::Failed => "FAILED",
            Outcome::Unchecked => "COULD NOT CHECK",
        };
        format!(
            "{word}: {failing} in {processes}{}",
            String::from_iter(others)
        )
    }
}
