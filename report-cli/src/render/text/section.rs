//! The usage, loss records and leak summary of one kind of memory.

use super::log::{Commas, Log};
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::report::{Amount, KINDS, LeakCheck, LossRecord, Policy, Section, Space};
use leakshim_schema::{Heuristic, Kind, Unit};
use std::io;

/// The kind as a report spells it.
pub fn verdict(kind: Kind) -> &'static str {
    match kind {
        Kind::Definite => "definitely lost",
        Kind::Indirect => "indirectly lost",
        Kind::Possible => "possibly lost",
        Kind::Reachable => "still reachable",
    }
}

pub fn heuristic_name(heuristic: Heuristic) -> &'static str {
    match heuristic {
        Heuristic::StdString => "stdstring",
        Heuristic::Length64 => "length64",
        Heuristic::NewArray => "newarray",
        Heuristic::MultipleInheritance => "multipleinheritance",
    }
}

pub fn amount(space: Space, Amount { bytes, blocks }: Amount) -> String {
    match space.info().unit {
        Unit::Count { plural, .. } => format!("{} {plural}", Commas(blocks)),
        Unit::Bytes { plural } => format!("{} bytes in {} {plural}", Commas(bytes), Commas(blocks)),
    }
}

/// The line that introduces a record in every format.
pub fn headline(section: &Section, record: &LossRecord) -> String {
    let place = match section.space.info().unreleased {
        Some(_) => ", in record",
        None => " in loss record",
    };
    format!(
        "{}{place} {} of {}{}",
        amount_and_kind(
            section.space,
            record.kind,
            record.direct,
            record.indirect_bytes
        ),
        Commas(record.number as u64),
        Commas(section.records.len() as u64),
        tags(record),
    )
}

/// For example `40 bytes in 1 blocks are definitely lost`.
pub fn amount_and_kind(space: Space, kind: Kind, direct: Amount, indirect_bytes: u64) -> String {
    let amount = match indirect_bytes {
        0 => amount(space, direct),
        indirect => format!(
            "{} ({} direct, {} indirect) bytes in {} blocks",
            Commas(direct.bytes.saturating_add(indirect)),
            Commas(direct.bytes),
            Commas(indirect),
            Commas(direct.blocks),
        ),
    };
    match space.info().unreleased {
        Some(words) if kind == Kind::Definite => format!("{amount} {words}"),
        _ => format!("{amount} are {}", verdict(kind)),
    }
}

/// What ends a headline, such as ` (device 0) [managed memory]`. For the host it is empty, or
/// else the type of a lost Python object.
pub fn tags(record: &LossRecord) -> String {
    if let Some(name) = record
        .stack
        .object_type()
        .filter(|_| record.kind >= Kind::Indirect)
    {
        return format!(" (Python {})", Escaped(name));
    }
    let device = record.device.map(|ordinal| format!(" (device {ordinal})"));
    match record.cuda.tags().join(", ") {
        none if none.is_empty() => device.unwrap_or_default(),
        tags => format!("{} [{tags}]", device.unwrap_or_default()),
    }
}

pub fn usage(log: &mut Log<'_, '_>, section: &Section) -> io::Result<()> {
    let (space, info) = (section.space, section.space.info());
    let (allocs, frees) = (Commas(section.allocs), Commas(section.frees));
    let bytes = Commas(section.bytes_allocated);
    let usage = match info.unit {
        Unit::Count { .. } => format!("{allocs} created, {frees} destroyed"),
        Unit::Bytes { .. } => format!("{allocs} allocs, {frees} frees, {bytes} bytes allocated"),
    };
    log.styled(Style::Heading, format_args!("{}:", info.usage_heading))?;
    log.line(format_args!(
        "    in use at exit: {}",
        amount(space, section.in_use())
    ))?;
    log.line(format_args!("  total {} usage: {usage}", info.noun))?;
    log.blank()
}

pub fn leak_summary(log: &mut Log<'_, '_>, section: &Section, policy: &Policy) -> io::Result<()> {
    let space = section.space;
    log.styled(
        Style::Heading,
        format_args!("{}:", space.info().leak_heading),
    )?;
    for kind in KINDS {
        let total = section.total(kind);
        let style = match total == Amount::default() {
            true => Style::Plain,
            false => Style::of_kind(kind),
        };
        log.styled(
            style,
            format_args!("{:>18}: {}", verdict(kind), amount(space, total)),
        )?;
    }
    if !section.heuristics.is_empty() {
        log.line("                      of which reachable via heuristic:")?;
    }
    for (heuristic, &found) in &section.heuristics {
        let name = heuristic_name(*heuristic);
        log.line(format_args!("{:24}{name:19}: {}", "", amount(space, found)))?;
    }
    log.line(format_args!(
        "        suppressed: {}",
        amount(space, section.suppressed())
    ))?;

    let has = |kind| section.total(kind).blocks > 0;
    if policy.leak_check != LeakCheck::Full {
        if KINDS.into_iter().any(has) {
            log.line("Rerun with --leak-check=full to see details of leaked memory")?;
        }
    } else if has(Kind::Reachable) && !policy.shows(space, Kind::Reachable) {
        log.line("Reachable blocks (those to which a pointer was found) are not shown.")?;
        log.line("To see them, rerun with: --leak-check=full --show-leak-kinds=all")?;
    }
    log.blank()
}
