//! The section on growth, and the sentences that every format uses for it.

use super::explained::{held_by, place};
use super::log::{Commas, Log};
use super::section::amount;
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::report::growth::{Fate, GrowingHolder, GrowingSite};
use crate::report::{Amount, Policy, Report, Space, describe_resource};
use leakshim_schema::Unit;
use std::collections::BTreeMap;
use std::io;

/// How many of a holder's lines are listed.
const MOST_LINES: usize = 6;

fn figure(rate: f64) -> String {
    match rate {
        ..10.0 if rate.fract() != 0.0 => format!("{rate:.2}"),
        _ => Commas(rate.round() as u64).to_string(),
    }
}

/// For example ` of device memory`, where the figures alone would not say it.
fn of_space(space: Space) -> String {
    match space != Space::Host && space.has_bytes() {
        true => format!(" of {}", space.info().name),
        false => String::new(),
    }
}

/// For example `376,832 bytes in 23 blocks of device memory`.
pub fn size(site: &GrowingSite) -> String {
    match site.resource.filter(|_| !site.space.has_bytes()) {
        Some(resource) => handles(describe_resource(resource), site.live.blocks as f64),
        None if site.space.is_system() => amount(site.space, site.live),
        None => amount(site.space, site.live) + &of_space(site.space),
    }
}

fn handles(noun: &str, count: f64) -> String {
    let article = if noun.starts_with(['a', 'e', 'i', 'o']) {
        "an"
    } else {
        "a"
    };
    match noun.strip_suffix('y') {
        _ if count == 1.0 => format!("{article} {noun}"),
        Some(stem) => format!("{} {stem}ies", figure(count)),
        None => format!("{} {noun}s", figure(count)),
    }
}

pub fn site_headline(site: &GrowingSite) -> String {
    let unit = match site.space.info().unit {
        Unit::Count { plural, .. } => plural,
        Unit::Bytes { .. } if site.gained.bytes == 0 => "blocks",
        Unit::Bytes { .. } => "bytes",
    };
    let per_step = figure(site.gain() as f64 / site.steps.max(1) as f64);
    let per_second = site
        .per_second()
        .map(|rate| format!(", {} a second", figure(rate)));
    format!(
        "{}{}, growing by {per_step} {unit} a step over {} steps{}",
        amount(site.space, site.live),
        of_space(site.space),
        Commas(site.steps),
        per_second.unwrap_or_default(),
    )
}

/// For example `43,105 bytes, a module and a stream`, for each of so many steps.
fn gains(holder: &GrowingHolder, steps: u64) -> String {
    let mut sums: BTreeMap<_, Amount> = BTreeMap::new();
    for line in &holder.lines {
        let resource = line.resource.filter(|_| !line.space.has_bytes());
        *sums.entry((line.space, resource)).or_default() += line.gained;
    }
    let mut words = Vec::from_iter(sums.into_iter().map(|((space, resource), sum)| {
        let [bytes, blocks] = [sum.bytes, sum.blocks].map(|it| it as f64 / steps as f64);
        match space.info().unit {
            Unit::Count { singular, .. } => {
                handles(resource.map_or(singular, describe_resource), blocks)
            }
            Unit::Bytes { .. } if sum.bytes == 0 => handles("empty block", blocks),
            Unit::Bytes { .. } => format!("{} bytes{}", figure(bytes), of_space(space)),
        }
    }));
    match (words.pop().unwrap_or_default(), words.is_empty()) {
        (last, true) => last,
        (last, false) => format!("{} and {last}", words.join(", ")),
    }
}

/// The line that introduces a holder in every format.
pub fn headline(holder: &GrowingHolder) -> String {
    let name = match (&holder.root, holder.fate) {
        (Some(root), _) => Escaped(&root.name).to_string(),
        (None, Fate::Lost) => "memory that nothing holds".to_owned(),
        (None, _) => "memory".to_owned(),
    };
    let steps = Commas(holder.steps);
    // A buffer's steps are too unequal for an average to mean anything.
    let pace = match holder.gained().blocks < holder.steps / 2 {
        true => format!("to {} in {steps} steps", gains(holder, 1)),
        false => format!(
            "by {} with each of {steps} steps",
            gains(holder, holder.steps)
        ),
    };
    match holder.fate {
        Fate::Kept | Fate::Lost => format!("{name} keeps growing, {pace}"),
        Fate::Freed => format!("{name} kept growing, {pace}, and was freed on the way out"),
        Fate::Used => format!("{name} was filled, {pace}, and then only used"),
    }
}

/// Why it does or does not count, and what the user can do about that.
pub fn advice(report: &Report, holder: &GrowingHolder) -> Option<String> {
    let mark = report.growth.as_ref().and_then(|it| it.warm_up_done);
    let sentence = match (holder.fate, mark) {
        (Fate::Lost, _) => return None,
        (Fate::Kept, None) if report.dump.python.is_some() => {
            "If this is only warm-up, call leakshim.warm_up_done() where that ends"
        }
        (Fate::Kept, None) => {
            "If this is only warm-up, call leakshim_warm_up_done() where that ends"
        }
        (Fate::Kept, Some(_)) => "This is what it gained after leakshim_warm_up_done()",
        (Fate::Freed, _) => "A batch job looks the same, so only --fail-on-growth=all fails on it",
        (Fate::Used, _) => "It counts as a table, since the program then computed for much longer",
    };
    Some(sentence.to_owned())
}

fn details(
    log: &mut Log<'_, '_>,
    report: &Report,
    holder: &GrowingHolder,
    policy: &Policy,
) -> io::Result<()> {
    let lead = &holder.lines[0];
    log.stack(&lead.stack)?;
    log.line(format_args!(
        " allocated in {}",
        place(lead.allocated_in(policy))
    ))?;
    const NOTHING: &str = " held by nothing that the program can reach";
    match holder.fate {
        _ if !report.is_complete() => {}
        Fate::Lost => log.line(NOTHING)?,
        // One block may be in a thread that was stopped half-way through allocating it.
        _ if lead.unheld.blocks > 1 => {
            log.line(format_args!(
                "{NOTHING}: {}",
                amount(lead.space, lead.unheld)
            ))?;
        }
        _ => {}
    }
    held_by(log, &report.holders.paths(&lead.held_by))?;
    for line in holder.lines.iter().take(MOST_LINES) {
        let place = place(line.allocated_in(policy));
        log.line(format_args!(" {} from {place}", size(line)))?;
    }
    if let rest @ 1.. = holder.lines.len().saturating_sub(MOST_LINES) {
        log.line(format_args!(
            " and the rest from {} other places",
            Commas(rest as u64)
        ))?;
    }
    advice(report, holder).map_or(Ok(()), |advice| log.line(format_args!(" {advice}")))?;
    log.blank()
}

/// Each holder comes with its process, and with any line that is to go before it.
pub fn section(
    log: &mut Log<'_, '_>,
    reports: &[&Report],
    holders: Vec<(&Report, &GrowingHolder, Option<String>)>,
    policy: &Policy,
) -> io::Result<()> {
    log.styled(Style::Heading, "GROWTH SUMMARY:")?;
    let growths = || reports.iter().flat_map(|report| &report.growth);
    if let Some(mark) = growths().find_map(|growth| growth.warm_up_done) {
        let allocs = Commas(mark.allocs);
        log.line(format_args!(
            "   judged from leakshim_warm_up_done(), after {allocs} allocations"
        ))?;
    }
    let (leaks, holders): (Vec<_>, Vec<_>) = holders.into_iter().partition(|it| it.1.is_leak());
    let hidden = growths()
        .flat_map(|growth| &growth.holders)
        .filter(|it| it.is_suppressed());
    let hidden: usize = hidden.map(|holder| holder.sites.len()).sum();
    let is_any = holders
        .iter()
        .any(|(_, holder, _)| holder.fate != Fate::Used);
    let mut remarks = Vec::new();
    remarks.extend((!is_any && leaks.is_empty() && hidden == 0).then(|| "no growth".to_owned()));
    remarks.extend((!leaks.is_empty()).then(|| "some of the leaks above keep growing".to_owned()));
    remarks.extend((hidden > 0).then(|| format!("suppressed: {} sites", Commas(hidden as u64))));
    for remark in &remarks {
        log.line(format_args!("   {remark}"))?;
    }
    for ((report, holder, seen), rank) in holders.iter().zip(1..) {
        seen.iter().try_for_each(|line| log.line(line))?;
        log.line(format_args!(
            "Holder {rank} of {}: {}",
            holders.len(),
            headline(holder)
        ))?;
        details(log, report, holder, policy)?;
    }
    match holders.is_empty() {
        true => log.blank(),
        false => Ok(()),
    }
}
