//! The sentences that all formats of the verdict share. Program text in them is already escaped,
//! so each is one harmless line.

use crate::escape::Escaped;
use crate::gate::{self, Budget, CoverageGap, Evidence, Finding};
use crate::render::text::log::{CommandLine, Commas, function_name};
use crate::render::text::{growth, section};
use crate::report::{Space, kind_name};
use crate::symbolize::{Frame, Stack};

/// The same for all findings of one sort, such as `host-definite` or `mismatched-free`.
pub fn rule(finding: &Finding<'_>) -> String {
    match finding.evidence {
        Evidence::Leak(section, record) => {
            let space = section.space.key();
            format!("{space}-{}", kind_name(record.kind))
        }
        Evidence::Growth(site) => format!("{}-growing", site.space.key()),
        Evidence::Error(error) => gate::fault_name(error).replace('_', "-"),
    }
}

/// The rule in words, such as `Device memory definitely lost`.
pub fn title(finding: &Finding<'_>) -> String {
    let title = match finding.evidence {
        Evidence::Leak(section, record) => {
            format!(
                "{} {}",
                section.space.info().name,
                section::verdict(record.kind)
            )
        }
        Evidence::Growth(site) => format!("{} growing", site.space.info().name),
        Evidence::Error(error) => gate::fault_name(error).replace('_', " "),
    };
    let mut letters = title.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

pub fn headline(finding: &Finding<'_>) -> String {
    match finding.evidence {
        Evidence::Leak(section, record) => {
            let space = section.space;
            // A count names its own unit, and the tags of device memory name the device.
            let is_obvious = space == Space::Host
                || space == Space::Device && record.device.is_some()
                || !space.has_bytes();
            let name = (!is_obvious).then(|| format!(" ({})", space.info().name));
            // The record's number is left out. It means nothing where the others are not listed.
            section::amount_and_kind(space, record)
                + &name.unwrap_or_default()
                + &section::tags(record)
        }
        Evidence::Growth(site) => growth::growth_headline(site),
        Evidence::Error(error) if error.count > 1 => {
            format!("{}, {} times", error.headline(), Commas(error.count))
        }
        Evidence::Error(error) => error.headline(),
    }
}

/// The stacks that follow a finding's own, each with the line that introduces it.
pub fn related<'a>(finding: &Finding<'a>) -> Vec<(String, &'a Stack)> {
    match finding.evidence {
        Evidence::Leak(_, record) => record.cuda.related().collect(),
        Evidence::Error(error) => error.related().collect(),
        Evidence::Growth(_) => Vec::new(),
    }
}

pub fn function(frame: Frame<'_>) -> String {
    function_name(frame).to_string()
}

pub fn gap(CoverageGap { process, .. }: &CoverageGap) -> String {
    let (command, reason) = (CommandLine(&process.command), Escaped(&process.reason));
    format!("{command} (pid {}): {reason}", process.pid)
}

pub fn budget(budget: &Budget) -> String {
    let unit = if budget.space.has_bytes() {
        " bytes"
    } else {
        ""
    };
    let side = match budget.used <= budget.limit {
        true => "within",
        false => "over",
    };
    let (used, limit) = (Commas(budget.used), Commas(budget.limit));
    let noun = budget.space.info().name;
    format!("Leaked {noun}: {used}{unit}, {side} the budget of {limit}")
}
