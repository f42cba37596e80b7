//! The lines that follow a finding's first, in every format that has room for them.

use super::Presentation;
use super::wording::{self, counted, listed};
use crate::escape::Escaped;
use crate::findings::{Diagnosis, Evidence, Finding};
use crate::gate::{self, BaselineState, Judged};
use crate::number::Commas;
use crate::render::text::log::CommandLine;
use crate::render::text::{explained, growing, merged, system_remarks};
use crate::report::Space;
use crate::report::attribution::Attribution;
use crate::report::growth::GrowingHolder;
use crate::symbolize::{Stack, names};
use leakshim_schema::Fault;

/// The frames shown of a finding's own stack, and of each other one.
const MAIN_FRAMES: usize = 8;
const OTHER_FRAMES: usize = 3;
/// How many tests, other lines and members of a cycle are named.
const MAX_TESTS: usize = 3;
const MAX_LINES: usize = 4;
const MAX_GROWING_LINES: usize = 6;
const MAX_MEMBERS: usize = 6;
const MAX_COMMAND_CHARACTERS: usize = 160;

impl Presentation<'_> {
    /// Its stack, and then the remarks with theirs.
    pub fn details(&self, judged: &Judged<'_>) -> Vec<String> {
        let finding = &judged.finding;
        let mut lines = self.stack(&finding.attribution(self.policy), MAIN_FRAMES);
        for (caption, stack) in self.related(finding) {
            lines.push(format!("  {caption}"));
            lines.extend(self.stack(&Attribution::innermost(stack, &[]), OTHER_FRAMES));
        }
        lines.extend(
            self.remarks(judged)
                .into_iter()
                .map(|line| format!("  {line}")),
        );
        lines
    }

    /// The stacks that follow a finding's own, each with the line that introduces it.
    pub fn related<'f>(&self, finding: &Finding<'f>) -> Vec<(String, &'f Stack)> {
        let lead = finding.lead();
        let mut related: Vec<_> = match lead.evidence {
            Evidence::Leak(_, record, _) => record.cuda.related().collect(),
            Evidence::Error(_, error) => error.related().collect(),
            Evidence::Growth(..) | Evidence::Crash(_) => Vec::new(),
        };
        let holder = lead.cause.and_then(|cause| cause.holders.first());
        if let Some(holder) = holder.filter(|_| lead.cycle().is_none()) {
            let blocks = explained::blocks(holder);
            related.extend([
                (
                    format!("The last known pointers were in {blocks} allocated"),
                    &holder.allocated_at,
                ),
                (explained::freed(holder).to_owned(), &holder.freed_at),
            ]);
        }
        related
    }

    /// What else is known, a line each. One that begins with spaces continues the line before.
    pub fn remarks(&self, judged: &Judged<'_>) -> Vec<String> {
        let finding = &judged.finding;
        let mut lines = self.explanation(finding);
        lines.extend(self.processes(finding));
        let figures = |amount| gate::subject(finding.lead()).figures(amount);
        match judged.baseline_state {
            Some(BaselineState::New) => lines.push("New: it is not in the baseline".to_owned()),
            Some(BaselineState::Larger { was, is }) => lines.push(format!(
                "Larger: one process has {} from these functions, and the baseline {}",
                figures(is),
                figures(was)
            )),
            Some(BaselineState::Known) | None => {}
        }
        lines
    }

    /// The remarks that say what went wrong, and in which tests.
    pub(super) fn explanation(&self, finding: &Finding<'_>) -> Vec<String> {
        let mut lines = self.diagnosis(finding);
        if let Evidence::Growth(growing, _) = finding.lead().evidence {
            lines.extend(holder(finding));
            lines.extend(self.growing_lines(growing));
            lines.extend(growing::advice(finding.lead().report, growing));
        } else {
            lines.extend(self.other_lines(finding));
            lines.extend(holder(finding));
            lines.extend(of_system(finding));
        }
        if let Evidence::Error(_, error) = finding.lead().evidence {
            lines.extend(error.whereabouts());
        }
        lines.extend(tests(finding));
        lines
    }

    /// For example `Layer::read (src/net.cpp:29)`.
    fn allocating_line(&self, stack: &Stack) -> String {
        let made = Attribution::of_allocation(stack, &self.policy.wrappers);
        self.function_and_place(made.frame(made.maker), true)
    }

    fn diagnosis(&self, finding: &Finding<'_>) -> Vec<String> {
        const MISSING: &str = "A missing virtual destructor:";
        let line = match finding.diagnosis() {
            None => return Vec::new(),
            Some(Diagnosis::Cycle(cycle)) => {
                let heading = match cycle.is_shared {
                    true => "A cycle of shared_ptr: these objects own one another, so one link must be weak",
                    false => "A cycle: these blocks point to one another, so no reference count would free them",
                };
                let mut members: Vec<String> = Vec::new();
                for stack in &cycle.members {
                    let member = format!("  made in {}", self.allocating_line(stack));
                    members.extend((!members.contains(&member)).then_some(member));
                    if members.len() > MAX_MEMBERS {
                        members[MAX_MEMBERS] = "  and more".to_owned();
                        break;
                    }
                }
                return [vec![heading.to_owned()], members].concat();
            }
            Some(Diagnosis::MissingVirtualDestructor(Some(error))) => {
                let Fault::MismatchedSize(stated) = error.fault else {
                    return Vec::new();
                };
                let (size, stated) = (Commas(error.size), Commas(stated));
                let made = error.allocated_at.iter().map(|it| format!("  made in {}", self.allocating_line(it)));
                let line = format!("{MISSING} an object of {size} bytes is deleted as its base class, of {stated}");
                return [line].into_iter().chain(made).collect();
            }
            Some(Diagnosis::MissingVirtualDestructor(None)) => {
                format!("{MISSING} the object was deleted, but its members were not destroyed")
            }
            Some(Diagnosis::SkippedDestructor) => {
                "This container was never destroyed, as when a base class has no virtual destructor. \
                 --explain shows the delete".to_owned()
            }
        };
        vec![line]
    }

    /// The other lines that the same fix would cure, and a count of all its stacks.
    fn other_lines(&self, finding: &Finding<'_>) -> Vec<String> {
        let parts = finding.lines(self.policy);
        let is_alike = |part: &Finding<'_>| wording::rule(part) == wording::rule(finding);
        // The first line has the sum of those like the lead's, so they are shown as parts of it.
        let has_parts = parts.iter().filter(|part| is_alike(part)).count() > 1;
        let parts = &parts[usize::from(!has_parts)..];
        let mut lines = Vec::from_iter(parts.iter().take(MAX_LINES).map(|part| {
            let word = if is_alike(part) {
                "Of these"
            } else {
                "With it"
            };
            let frame = self.primary_frame(part);
            format!(
                "{word}: {}, in {}",
                wording::headline(part),
                self.function_and_place(frame, true)
            )
        }));
        if let rest @ 1.. = parts.len().saturating_sub(MAX_LINES) {
            lines.push(format!(
                "And {} with the same cause",
                counted(rest, "more line", "more lines")
            ));
        }
        if let stacks @ 2.. = finding.stack_count() {
            let others = counted(stacks - 1, "other stack", "other stacks");
            lines.push(format!(
                "Joined with {others}; report-cli summarize lists them"
            ));
        }
        lines
    }

    /// What the holder has from each line.
    fn growing_lines(&self, holder: &GrowingHolder) -> Vec<String> {
        let listed = holder.lines.iter().take(MAX_GROWING_LINES).map(|line| {
            let place = self.allocating_line(&line.stack);
            format!("It has {} from {place}", growing::size(line))
        });
        let rest = holder.lines.len().saturating_sub(MAX_GROWING_LINES);
        let rest = (rest > 0).then(|| format!("And more from {}", counted(rest, "line", "lines")));
        listed.chain(rest).collect()
    }

    fn processes(&self, finding: &Finding<'_>) -> Vec<String> {
        let (mut lines, reports) = (Vec::new(), self.verdict.reports);
        if reports.len() > 1 {
            lines.push(format!(
                "Seen {}",
                merged::spread(reports, &finding.shares())
            ));
        }
        let command = &finding.lead().report.dump.process.command;
        if command.len() > 1 {
            let command = CommandLine(command).to_string();
            lines.push(format!(
                "Run as: {}",
                wording::cut(&command, MAX_COMMAND_CHARACTERS)
            ));
        }
        lines
    }
}

fn tests(finding: &Finding<'_>) -> Option<String> {
    let tests = finding.tests();
    Some(match tests.len() {
        0 => format!(
            "To name the test, compile with -include leakshim/{}",
            header_for(finding.lead().stack())?
        ),
        1 => format!("In test {}", listed(tests, MAX_TESTS)),
        count => format!(
            "In {} tests: {}",
            Commas(count as u64),
            listed(tests, MAX_TESTS)
        ),
    })
}

/// What is known of the threads and the descriptors that it has in the lead's process.
fn of_system(finding: &Finding<'_>) -> impl Iterator<Item = String> {
    let lead = finding.lead();
    [Space::Threads, Space::Descriptors]
        .into_iter()
        .filter_map(move |space| {
            let sites = finding.sites.iter().filter(|it| it.process == lead.process);
            let parts = sites.filter_map(|site| match site.evidence {
                Evidence::Leak(own, _, part) if own == space => Some(part),
                _ => None,
            });
            system_remarks::of_parts(lead.report, space, &Vec::from_iter(parts))
        })
}

/// What holds the lead's blocks.
fn holder(finding: &Finding<'_>) -> Option<String> {
    let holders = &finding.lead().report.holders;
    let paths = match finding.lead().evidence {
        Evidence::Leak(_, record, _) => holders.of_record(record),
        Evidence::Growth(holder, _) => holders.paths(&holder.lines[0].held_by),
        Evidence::Error(..) | Evidence::Crash(_) => return None,
    };
    Some(format!(
        "Held by {}",
        Escaped(&explained::describe(paths.first()?))
    ))
}

/// The header that would have named the test that this stack is in.
fn header_for(stack: &Stack) -> Option<&'static str> {
    stack
        .frames()
        .find_map(|frame| match names::plain(frame.symbol)? {
            "testing::TestInfo::Run" => Some("gtest.h"),
            "Catch::RunContext::runTest" => Some("catch2.h"),
            "doctest::Context::run" => Some("doctest.h"),
            _ => None,
        })
}
