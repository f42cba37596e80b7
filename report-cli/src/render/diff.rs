//! The text and the JSON of `report-cli diff`.

use super::colour::{Output, Style};
use super::json::StackJson;
use super::text::explained;
use super::text::log::{CommandLine, Commas, Log};
use super::text::section::{amount, verdict};
use crate::escape::Escaped;
use crate::report::diff::{Change, Difference, Side, gain};
use crate::report::{Amount, KINDS, Report, Space, kind_name};
use leakshim_schema::{Kind, Unit};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{self, Write};

const VERSION: u32 = 1;
const SIDES: [&str; 2] = ["Old", "New"];

pub struct DumpComparison<'a> {
    pub sides: [&'a [Report]; 2],
    pub differences: BTreeMap<Space, Difference<'a>>,
}

fn signed(number: i128) -> String {
    let sign = if number < 0 { '-' } else { '+' };
    format!("{sign}{}", Commas(number.unsigned_abs() as u64))
}

/// The form of Memcheck's incremental checks: `4,096 (+1,024) bytes in 4 (+1) blocks`.
fn changed(space: Space, sides: &[Side; 2]) -> String {
    let (Amount { bytes, blocks }, gain) = (sides[1].total(), gain(sides));
    let blocks = format!("{} ({})", Commas(blocks), signed(gain.1));
    match space.info().unit {
        Unit::Count { plural, .. } => format!("{blocks} {plural}"),
        Unit::Bytes { plural } => format!(
            "{} ({}) bytes in {blocks} {plural}",
            Commas(bytes),
            signed(gain.0)
        ),
    }
}

fn headline(space: Space, change: &Change<'_>) -> String {
    let [old, new] = &change.sides;
    let kinds = |side: &Side| {
        let present = KINDS.into_iter().filter(|kind| side.0.contains_key(kind));
        let verdict = |kind| match (space, kind) {
            (Space::Threads, Kind::Reachable) => "running",
            (Space::Threads, _) => "unjoined",
            (Space::Descriptors, Kind::Reachable) => "ignored",
            (Space::Descriptors, _) => "open",
            _ => verdict(kind),
        };
        present.map(verdict).collect::<Vec<_>>().join(" or ")
    };
    let now = match (kinds(old), kinds(new)) {
        (_, new) if new.is_empty() => "are left".to_owned(),
        (old, new) if old.is_empty() || old == new => format!("are {new}"),
        (old, new) => format!("are {new}, and were {old}"),
    };
    let device = change
        .record
        .device
        .map(|ordinal| format!(" (device {ordinal})"));
    format!(
        "{} {now}{}",
        changed(space, &change.sides),
        device.unwrap_or_default()
    )
}

/// That of the worst kind that the headline names. A site that is gone names none.
fn style(change: &Change<'_>) -> Style {
    let [old, new] = &change.sides;
    let worst = old.0.keys().chain(new.0.keys()).max();
    let worst = worst.filter(|_| !new.0.is_empty());
    worst.map_or(Style::Plain, |&kind| Style::of_kind(kind))
}

impl DumpComparison<'_> {
    pub fn write_text(&self, out: &mut Output<'_>) -> io::Result<()> {
        let pid = self.sides[1]
            .first()
            .map_or(0, |report| report.dump.process.pid);
        let mut log = Log::new(out, pid);
        for (name, reports) in SIDES.into_iter().zip(self.sides) {
            match reports {
                [Report { path, dump, .. }] => {
                    let (path, command) =
                        (path.to_string_lossy(), CommandLine(&dump.process.command));
                    log.line(format_args!("{name}: {}, of {command}", Escaped(&path)))?;
                }
                _ => log.line(format_args!("{name}: the sum of {} dumps", reports.len()))?,
            }
            for reason in reports.iter().flat_map(|report| &report.dump.incomplete) {
                log.styled(
                    Style::Alarm,
                    format_args!("CHECK INCOMPLETE: {}", Escaped(reason)),
                )?;
            }
        }
        for (&space, difference) in &self.differences {
            log.blank()?;
            section(&mut log, space, difference)?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let dumps = |reports: &[Report]| -> Value {
            let dumps = reports.iter().map(|report| {
                json!({"dump": report.path.to_string_lossy(), "incomplete": report.dump.incomplete})
            });
            dumps.collect()
        };
        let side = |side: &Side| {
            let kinds = side
                .0
                .iter()
                .map(|(&kind, amount)| (kind_name(kind), amount));
            let Amount { bytes, blocks } = side.total();
            json!({"bytes": bytes, "blocks": blocks, "kinds": BTreeMap::from_iter(kinds)})
        };
        let (mut totals, mut sites) = (BTreeMap::new(), Vec::new());
        for (
            &space,
            Difference {
                totals: [old, new],
                changes,
            },
        ) in &self.differences
        {
            totals.insert(space, json!({"old": side(old), "new": side(new)}));
            sites.extend(changes.iter().map(|change| {
                json!({
                    "memory": space,
                    "device": change.record.device,
                    "message": headline(space, change),
                    "old": side(&change.sides[0]),
                    "new": side(&change.sides[1]),
                    "stack": StackJson(&change.record.stack),
                })
            }));
        }
        let [old, new] = self.sides.map(dumps);
        let root = json!({"leakshim_diff": VERSION, "old": old, "new": new, "totals": totals, "sites": sites});
        writeln!(out, "{root}")
    }
}

fn section(log: &mut Log<'_, '_>, space: Space, difference: &Difference<'_>) -> io::Result<()> {
    let (title, changes) = (space.info().noun.to_uppercase(), &difference.changes);
    let of_sign = |sign| {
        changes
            .iter()
            .filter(move |change| change.gain().cmp(&(0, 0)) == sign)
    };
    let groups: [(_, Vec<_>); 3] = [
        ("Grew", of_sign(std::cmp::Ordering::Greater).collect()),
        ("Changed kind", of_sign(std::cmp::Ordering::Equal).collect()),
        ("Shrank", of_sign(std::cmp::Ordering::Less).rev().collect()),
    ];
    log.styled(Style::Heading, format_args!("{title} DIFF SUMMARY:"))?;
    log.line(format_args!(
        "     before: {}",
        amount(space, difference.totals[0].total())
    ))?;
    log.line(format_args!(
        "      after: {}",
        changed(space, &difference.totals)
    ))?;
    if changes.is_empty() {
        log.line("   No site changed.")?;
    }
    for (label, group) in groups.iter().filter(|(_, group)| !group.is_empty()) {
        log.blank()?;
        log.line(format_args!(
            "{label} at {} sites:",
            Commas(group.len() as u64)
        ))?;
        for change in group {
            log.blank()?;
            log.styled(style(change), headline(space, change))?;
            log.stack(&change.record.stack)?;
            explained::remarks(log, change.report, space, change.record)?;
        }
    }
    Ok(())
}
