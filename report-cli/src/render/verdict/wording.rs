//! The sentences that all formats of the verdict share. Program text in them is already escaped,
//! so each is one harmless line.

use crate::escape::Escaped;
use crate::gate::{self, Budget, Finding, Gap, What};
use crate::render::text::log::{CommandLine, Commas, function_name};
use crate::render::text::{growth, section};
use crate::report::{Memory, kind_name};
use crate::symbolize::{Frame, Stack};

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
    function_name(frame).to_string()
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
