//! A verdict with what is needed to show it: each finding's place, first line and stack.

use super::sources::{Position, SourcePaths};
use super::wording::{self, counted, function, headline};
use crate::escape::Escaped;
use crate::findings::{Evidence, Finding, is_framework};
use crate::gate::{Outcome, Rules, Standing, Verdict, packages};
use crate::render::Document;
use crate::render::options::RenderOptions;
use crate::render::source::SourceLines;
use crate::report::Policy;
use crate::report::attribution::Attribution;
use crate::symbolize::{Frame, authorship};
use leakshim_schema::python::NOTE_START;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// Between the allocator and the frame at fault, more frames than this are folded.
const MAX_INNER_FRAMES: usize = 4;
const MAX_TOOLS: usize = 8;

pub struct Presentation<'a> {
    pub verdict: &'a Verdict<'a>,
    pub(super) sources: SourcePaths,
    pub policy: &'a Policy,
    pub options: &'a RenderOptions,
    source_lines: RefCell<SourceLines>,
}

impl<'a> Presentation<'a> {
    pub fn new(verdict: &'a Verdict<'a>, policy: &'a Policy, options: &'a RenderOptions) -> Self {
        Self {
            verdict,
            sources: SourcePaths::new(options.source_root.as_deref()),
            policy,
            options,
            source_lines: RefCell::default(),
        }
    }

    /// For `summarize` and `run`, which judge every process, and by the leak kinds alone.
    pub fn of_document<T>(document: &Document<'_>, show: impl FnOnce(&Presentation<'_>) -> T) -> T {
        let (analysis, mut rules) = (document.analysis, Rules::default());
        rules.judge_all = true;
        let verdict = Verdict::new(
            &document.reports,
            &document.unchecked,
            analysis,
            &rules,
            None,
        );
        show(&Presentation::new(
            &verdict,
            &analysis.policy,
            document.options,
        ))
    }

    /// Where the user should look: the frame at fault, or its first caller in the repository.
    pub fn primary_frame<'f>(&self, finding: &Finding<'f>) -> Frame<'f> {
        let at = finding.attribution(self.policy);
        let start = at.python_line().unwrap_or(at.owner);
        let mut own = at.frames[start..].iter().filter(|(_, is_own)| *is_own);
        let is_here = |&&(frame, _): &&(Frame<'_>, bool)| {
            let position = self.sources.position(frame, true);
            position.is_some_and(|position| position.is_in_repository)
        };
        own.find(is_here).unwrap_or(&at.frames[start]).0
    }

    pub(super) fn position(&self, finding: &Finding<'_>) -> Option<Position> {
        self.sources.position(self.primary_frame(finding), true)
    }

    /// `src/a.c:12`, or the binary where there is no source position.
    pub fn place(&self, frame: Frame<'_>, is_own: bool) -> String {
        let place = match (self.sources.position(frame, is_own), frame.object()) {
            (Some(at), _) => at.path + &at.line.map_or(String::new(), |line| format!(":{line}")),
            (None, Some(object)) if frame.symbol.function.is_some() => object.to_owned(),
            (None, Some(object)) => format!("{object}+0x{:x}", frame.site.offset),
            (None, None) => format!("0x{:x}", frame.site.address),
        };
        Escaped(&place).to_string()
    }

    pub(super) fn function_and_place(&self, frame: Frame<'_>, is_own: bool) -> String {
        match frame.site.recursion {
            Some(_) => "more recursive calls".to_owned(),
            None => format!("{} ({})", function(frame), self.place(frame, is_own)),
        }
    }

    /// What begins its first line. `None` if its stack is unknown.
    pub fn location(&self, finding: &Finding<'_>) -> Option<String> {
        let has_callers = !finding.lead().stack().callers().is_empty();
        has_callers.then(|| self.place(self.primary_frame(finding), true))
    }

    pub fn message(&self, finding: &Finding<'_>) -> String {
        match finding.lead().stack().callers().is_empty() {
            true => headline(finding),
            false => format!(
                "{}, in {}",
                headline(finding),
                function(self.primary_frame(finding))
            ),
        }
    }

    /// The number and the text of the line at fault, if its file can be read.
    pub fn source_line(&self, finding: &Finding<'_>) -> Option<(u32, String)> {
        let Position { path, line, .. } = self.position(finding)?;
        let path = self.sources.root().join(path);
        let mut lines = self.source_lines.borrow_mut();
        Some((
            line?,
            Escaped(lines.line(path.to_str()?, line?)?).to_string(),
        ))
    }

    /// Begins at the user's own frame, and says through what that reached the allocator. The frame
    /// at fault and its callers take at most `limit` lines.
    pub(super) fn stack(&self, at: &Attribution<'_>, limit: usize) -> Vec<String> {
        if at.first == 0 {
            return Vec::new();
        }
        // In Python, the extension's line comes first whoever wrote it. The interpreter's frames
        // lie between any two, and are left out.
        let python_line = at.python_line();
        let is_shown = |&(frame, _): &(Frame<'_>, bool)| {
            python_line.is_none() || !authorship::is_runtimes(at.stack, frame)
        };
        let shown = |frames: &[(Frame<'_>, bool)]| {
            self.frame_lines(&Vec::from_iter(frames.iter().copied().filter(is_shown)))
        };
        let first = python_line.and_then(|_| (1..at.first).find(|&it| is_shown(&at.frames[it])));
        let (first, owner) = (first.unwrap_or(at.first), python_line.unwrap_or(at.owner));
        let mut lines = shown(&at.frames[first..owner]);
        if lines.len() > MAX_INNER_FRAMES {
            lines.splice(
                2..lines.len() - 1,
                [python_line
                    .map_or("more frames that pass it on", |_| "more frames")
                    .to_owned()],
            );
        }
        let mut outer = shown(&at.frames[owner..]);
        let limit = limit.min(self.policy.num_callers.into());
        let is_cut = outer.len() > limit + 1;
        outer.truncate(if is_cut { limit } else { limit + 1 });
        let words = std::iter::once("at").chain(std::iter::repeat("by"));
        let lines = words.zip(lines.into_iter().chain(outer));
        let mut lines = Vec::from_iter(lines.map(|(word, line)| format!("    {word} {line}")));
        lines.extend(is_cut.then(|| "    and more callers".to_owned()));

        let name = |position| {
            Escaped(
                Some(at.name(position))
                    .filter(|it| !it.is_empty())
                    .unwrap_or("a library"),
            )
        };
        // A crash's first frame stands for the signal.
        lines[0] += &match (
            at.frame(0).symbol.mangled.as_deref() == Some("(signal)"),
            first,
        ) {
            _ if at.frame(first).symbol.is_python => String::new(),
            (true, 1) => String::new(),
            (true, first) => format!(", calling {}", name(first - 1)),
            (false, 1) => format!(", calling {}", name(0)),
            (false, first) => format!(", calling {} through {}", name(0), name(first - 1)),
        };
        lines
    }

    /// A line for each frame, but one for a run of library frames or of recursive calls.
    fn frame_lines(&self, frames: &[(Frame<'_>, bool)]) -> Vec<String> {
        let is_own = |&(frame, is_own): &(Frame<'_>, bool)| is_own && !is_framework(frame);
        let mut lines = Vec::new();
        for run in frames.chunk_by(|inner, outer| is_own(inner) == is_own(outer)) {
            if run.len() > 2 && !is_own(&run[0]) && !lines.is_empty() {
                lines.push(format!("{} library frames", run.len()));
                continue;
            }
            let is_recursion = |(inner, _): &(Frame<'_>, _), (outer, _): &(Frame<'_>, _)| {
                inner.symbol.mangled.is_some() && inner.symbol.mangled == outer.symbol.mangled
            };
            for calls in run.chunk_by(is_recursion) {
                let (shown, rest) = calls.split_at(if calls.len() > 2 { 1 } else { calls.len() });
                lines.extend(
                    shown
                        .iter()
                        .map(|&(frame, is_own)| self.function_and_place(frame, is_own)),
                );
                lines.extend(
                    (!rest.is_empty()).then(|| format!("{} more calls of itself", rest.len())),
                );
            }
        }
        lines
    }

    pub(super) fn gone(&self) -> impl Iterator<Item = String> {
        self.verdict.gone.iter().map(|(signature, was)| {
            let caller = signature.callers.first().map(ToString::to_string);
            let caller = caller.unwrap_or_else(|| signature.entry.clone());
            let (subject, figures) = (&signature.subject, signature.subject.figures(*was));
            let context = signature.context.as_ref();
            let occasion =
                context.map(|it| format!(", of {}", it.test.as_ref().unwrap_or(&it.program)));
            Escaped(&format!(
                "{subject}: {figures}, in {caller}{}",
                occasion.unwrap_or_default()
            ))
            .to_string()
        })
    }

    /// One sentence for all that the system's tools leaked.
    pub(super) fn note_on_tools(&self) -> Option<String> {
        let findings = Vec::from_iter(self.verdict.with(Standing::OfTool));
        let sites = findings.iter().flat_map(|judged| &judged.finding.sites);
        let programs =
            sites.filter_map(|site| site.report.dump.process.executable.rsplit('/').next());
        let programs = wording::listed(BTreeSet::from_iter(programs), MAX_TOOLS);
        let count = counted(findings.len(), "finding", "findings");
        (!findings.is_empty()).then(|| {
            format!(
                "note: {count} in the system's tools ({programs}), which only --judge-all judges"
            )
        })
    }

    /// One sentence for all the trifles that Python packages lost.
    pub(super) fn note_on_packages(&self) -> Option<String> {
        let findings = Vec::from_iter(self.verdict.with(Standing::OfPackage));
        let places = Vec::from_iter(findings.iter().filter_map(|it| self.location(&it.finding)));
        let places = wording::listed(places.iter().map(String::as_str).collect(), MAX_TOOLS);
        let (count, most) = (
            counted(findings.len(), "leak", "leaks"),
            packages::MOST_BYTES >> 10,
        );
        (!findings.is_empty()).then(|| {
            format!("note: {count} of up to {most} KiB inside installed Python packages (called at {places}), which only --judge-all judges")
        })
    }

    /// What the shim has said of interpreters that it could not check in full.
    pub(super) fn notes_on_interpreters(&self) -> impl Iterator<Item = String> {
        let notes = self.verdict.reports.iter().flat_map(|it| &it.dump.notes);
        let notes = BTreeSet::from_iter(notes.filter(|note| note.starts_with(NOTE_START)));
        let notes = notes.into_iter().take(MAX_TOOLS);
        notes.map(|note| format!("note: {}", Escaped(note)))
    }

    /// The verdict in one line.
    pub fn conclusion(&self) -> String {
        let verdict = self.verdict;
        let failing = counted(verdict.with(Standing::Fails).count(), "finding", "findings");
        let processes = counted(verdict.reports.len(), "process", "processes");
        let gaps = |is_allowed| {
            verdict
                .gaps
                .iter()
                .filter(move |gap| gap.is_allowed == is_allowed)
        };
        let notes = verdict
            .with(Standing::Shown)
            .flat_map(|judged| &judged.finding.sites);
        let crashes = notes.filter(|site| matches!(site.evidence, Evidence::Crash(_)));
        let others = [
            (gaps(false).count(), "not checked"),
            (gaps(true).count(), "allowed unchecked"),
            (crashes.count(), "crashed"),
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
