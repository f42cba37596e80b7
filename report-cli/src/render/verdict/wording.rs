//! The sentences that all formats of the verdict share. Program text in them is already escaped,
//! so each is one harmless line.

use crate::escape::Escaped;
use crate::findings::{Evidence, Finding, Site, Total};
use crate::gate::{Budget, CoverageGap};
use crate::render::text::log::{CommandLine, Commas};
use crate::render::text::{growing, section};
use crate::report::{Amount, Space, kind_name};
use crate::signal_name;
use crate::symbolize::{Frame, names};
use std::collections::BTreeSet;

const MAX_NAME_CHARACTERS: usize = 100;

/// The same for all findings of one sort, such as `host-definite` or `mismatched-free`.
pub fn rule(finding: &Finding<'_>) -> String {
    match finding.lead().evidence {
        Evidence::Leak(space, record, _) => format!("{}-{}", space.key(), kind_name(record.kind)),
        Evidence::Growth(_, site) => format!("{}-growing", site.space.key()),
        Evidence::Error(error, _) => error.fault_name().replace('_', "-"),
        Evidence::Crash(_) => "crash".to_owned(),
    }
}

/// The rule in words, such as `Device memory definitely lost`.
pub fn title(finding: &Finding<'_>) -> String {
    let title = match finding.lead().evidence {
        Evidence::Leak(space, record, _) => {
            let verdict = space
                .info()
                .unreleased
                .unwrap_or(section::verdict(record.kind));
            format!("{} {verdict}", space.info().name)
        }
        Evidence::Growth(_, site) => format!("{} growing", site.space.info().name),
        Evidence::Error(..) | Evidence::Crash(_) => rule(finding).replace('-', " "),
    };
    let mut letters = title.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

/// The figures of a leak, or of growth as the lead's process saw it.
pub fn total(finding: &Finding<'_>) -> Option<Total> {
    match finding.lead().evidence {
        Evidence::Leak(space, record, _) => Some(finding.total(space, record.kind)),
        Evidence::Growth(_, lead) => {
            let is_alike = |site: &&Site<'_>| {
                (site.process, site.space()) == (finding.lead().process, Some(lead.space))
            };
            let amounts = finding.sites.iter().filter(is_alike).map(Site::amount);
            Some(Total {
                direct: amounts.fold(Amount::default(), Amount::plus),
                indirect_bytes: 0,
            })
        }
        Evidence::Error(..) | Evidence::Crash(_) => None,
    }
}

pub fn headline(finding: &Finding<'_>) -> String {
    let repeated = |event: String| match finding.occurrences() {
        1 => event,
        count => format!("{event}, {} times", Commas(count)),
    };
    match finding.lead().evidence {
        Evidence::Leak(space, record, _) => {
            // The tags are true of the whole only if all its records of that kind have them.
            let tags = section::tags(record);
            let is_alike = finding.sites.iter().all(|site| match site.evidence {
                Evidence::Leak(own, other, _)
                    if space != Space::Host && (own, other.kind) == (space, record.kind) =>
                {
                    section::tags(other) == tags
                }
                _ => true,
            });
            // A count names its own unit, and the tags of device memory name the device.
            let is_obvious = matches!(space, Space::Host | Space::Mappings)
                || space == Space::Device && record.device.is_some() && is_alike
                || !space.has_bytes();
            let name = (!is_obvious).then(|| format!(" ({})", space.info().name));
            let Total {
                direct,
                indirect_bytes,
            } = finding.total(space, record.kind);
            // The record's number is left out. It means nothing where the others are not listed.
            section::amount_and_kind(space, record.kind, direct, indirect_bytes)
                + &name.unwrap_or_default()
                + if is_alike { &tags } else { "" }
        }
        Evidence::Growth(holder, _) => growing::headline(holder),
        Evidence::Error(_, error) => repeated(error.headline()),
        Evidence::Crash(crash) => repeated(format!(
            "A process died of {}",
            signal_name::describe(crash.signal)
        )),
    }
}

pub fn function(frame: Frame<'_>) -> String {
    Escaped(names::short(frame.symbol).as_deref().unwrap_or("???")).to_string()
}

/// For example `1 finding` or `1,200 findings`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    let noun = if count == 1 { one } else { many };
    format!("{} {noun}", Commas(count as u64))
}

/// For example `a, b and 7 more`.
pub fn listed(names: BTreeSet<&str>, limit: usize) -> String {
    let shown = names
        .iter()
        .take(limit)
        .map(|name| Escaped(&cut(name, MAX_NAME_CHARACTERS)).to_string());
    let shown = Vec::from_iter(shown).join(", ");
    match names.len().saturating_sub(limit) {
        0 => shown,
        rest => format!("{shown} and {} more", Commas(rest as u64)),
    }
}

pub fn cut(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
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
