//! The sentences that all formats of the verdict share. Program text in them is already escaped,
//! so each is one harmless line.

use super::Presentation;
use crate::escape::Escaped;
use crate::gate::{self, Budget, Finding, Gap, Novelty, Outcome, Standing, What};
use crate::render::text::log::{CommandLine, Commas};
use crate::render::text::{explained, growth, merged, section};
use crate::report::{Memory, kind_name};
use crate::symbolize::{Frame, Stack, authorship, names};

/// Frames shown of one stack, once the library frames have been folded.
const MAX_FRAMES: usize = 16;

/// The same for all findings of one sort, such as `host-definite` or `mismatched-free`.
pub fn rule(finding: &Finding<'_>) -> String {
    match finding.what {
        What::Leak(section, record) => {
            let memory = gate::memory_name(section.memory);
            format!("{memory}-{}", kind_name(record.kind))
        }
        What::Growth(site) => format!("{}-growing", gate::memory_name(site.memory)),
        What::Error(error) => gate::fault_name(error).replace('_', "-"),
    }
}

fn noun(memory: Memory) -> &'static str {
    match memory {
        Memory::Host => "host memory",
        Memory::Device => "device memory",
        Memory::Pinned => "pinned memory",
        Memory::Handles => "handles",
    }
}

/// The rule in words, such as `Device memory definitely lost`.
pub fn title(finding: &Finding<'_>) -> String {
    let title = match finding.what {
        What::Leak(section, record) => {
            format!("{} {}", noun(section.memory), section::verdict(record.kind))
        }
        What::Growth(site) => format!("{} growing", noun(site.memory)),
        What::Error(error) => gate::fault_name(error).replace('_', " "),
    };
    let mut letters = title.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

pub fn headline(finding: &Finding<'_>) -> String {
    match finding.what {
        What::Leak(section, record) => {
            let line = section::headline(section, record);
            // A record's number means nothing where the others are not listed.
            let (start, rest) = line.split_once(" in loss record ").unwrap_or((&line, ""));
            let tags = rest.find(['(', '[']).map(|at| format!(" {}", &rest[at..]));
            let is_plain = section.memory == Memory::Host
                || section.memory == Memory::Device && record.device.is_some()
                || section.memory == Memory::Handles;
            let memory = (!is_plain).then(|| format!(" ({})", noun(section.memory)));
            [Some(start.to_owned()), memory, tags]
                .into_iter()
                .flatten()
                .collect()
        }
        What::Growth(site) => growth::growth_headline(site),
        What::Error(error) if error.count > 1 => {
            format!("{}, {} times", error.headline(), Commas(error.count))
        }
        What::Error(error) => error.headline(),
    }
}

/// The stacks that follow a finding's own, each with the line that introduces it.
pub fn related<'a>(finding: &Finding<'a>) -> Vec<(String, &'a Stack)> {
    match finding.what {
        What::Leak(_, record) => record.cuda.related().collect(),
        What::Error(error) => error.related().collect(),
        What::Growth(_) => Vec::new(),
    }
}

pub fn function(frame: Frame<'_>) -> String {
    Escaped(frame.symbol.function.as_deref().unwrap_or("???")).to_string()
}

pub fn gap(Gap { process, .. }: &Gap) -> String {
    let (command, reason) = (CommandLine(&process.command), Escaped(&process.reason));
    format!("{command} (pid {}): {reason}", process.pid)
}

pub fn budget(budget: &Budget) -> String {
    let unit = match budget.memory {
        Memory::Handles => "",
        _ => " bytes",
    };
    let side = match budget.used <= budget.limit {
        true => "within",
        false => "over",
    };
    let (used, limit) = (Commas(budget.used), Commas(budget.limit));
    let noun = noun(budget.memory);
    format!("Leaked {noun}: {used}{unit}, {side} the budget of {limit}")
}

impl Presentation<'_> {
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
    pub(super) fn lead(&self, finding: &Finding<'_>) -> Option<(String, String)> {
        let frame = self.sources.lead(finding.stack)?;
        Some((self.place(frame, true), function(frame)))
    }

    pub(super) fn message(&self, finding: &Finding<'_>) -> String {
        let lead = self.lead(finding).map(|(_, name)| format!(", in {name}"));
        headline(finding) + &lead.unwrap_or_default()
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
        match finding.novelty {
            Some(Novelty::New) => lines.push("  New: it is not in the baseline".to_owned()),
            Some(Novelty::Larger { was, is }) => lines.push(format!(
                "  Larger: one process has {} from these functions, and the baseline {}",
                figures(is),
                figures(was)
            )),
            Some(Novelty::Known) | None => {}
        }
        lines
    }

    /// What holds the blocks, or last did, in the first process that has them.
    fn holders(&self, finding: &Finding<'_>) -> Vec<String> {
        let report = self.verdict.merged.reports[finding.shares[0].process];
        let (paths, cause) = match finding.what {
            What::Leak(section, record) => (
                report.holders.of_record(record),
                report.cause_of(section.memory, record),
            ),
            What::Growth(site) => (report.holders.paths(&site.held_by), None),
            What::Error(_) => return Vec::new(),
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
