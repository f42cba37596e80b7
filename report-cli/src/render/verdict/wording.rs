//! The sentences that all formats of the verdict share. Program text in them is already escaped,
//! so each is one harmless line.

use crate::escape::Escaped;
use crate::gate::{self, Budget, Finding, Gap, What};
use crate::render::text::log::{CommandLine, Commas, function_name};
use crate::render::text::{growth, section};
use crate::report::{Space, kind_name};
use crate::symbolize::{Frame, Stack};

/// The same for all findings of one sort, such as `host-definite` or `mismatched-free`.
pub fn rule(finding: &Finding<'_>) -> String {
    match finding.what {
        What::Leak(section, record) => {
            let space = section.space.key();
            format!("{space}-{}", kind_name(record.kind))
        }
        What::Growth(site) => format!("{}-growing", site.space.key()),
        What::Error(error) => gate::fault_name(error).replace('_', "-"),
    }
}

/// The rule in words, such as `Device memory definitely lost`.
pub fn title(finding: &Finding<'_>) -> String {
    let title = match finding.what {
        What::Leak(section, record) => {
            format!(
                "{} {}",
                section.space.info().name,
                section::verdict(record.kind)
            )
        }
        What::Growth(site) => format!("{} growing", site.space.info().name),
        What::Error(error) => gate::fault_name(error).replace('_', " "),
    };
    let mut letters = title.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

pub fn headline(finding: &Finding<'_>) -> String {
    match finding.what {
        What::Leak(section, record) => {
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
