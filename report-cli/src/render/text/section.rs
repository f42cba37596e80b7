//! The usage, loss records and leak summary of one kind of memory.

use super::log::{Commas, Log};
use crate::render::colour::Style;
use crate::report::{Amount, KINDS, LeakCheck, LossRecord, Memory, Policy, Section};
use leakshim_schema::{Heuristic, Kind};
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

pub fn noun(memory: Memory) -> &'static str {
    match memory {
        Memory::Host => "heap",
        Memory::Device => "device",
        Memory::Pinned => "pinned",
        Memory::Handles => "handle",
    }
}

pub fn amount(memory: Memory, Amount { bytes, blocks }: Amount) -> String {
    match memory {
        Memory::Handles => format!("{} handles", Commas(blocks)),
        _ => format!("{} bytes in {} blocks", Commas(bytes), Commas(blocks)),
    }
}

/// The line that introduces a record in every format.
pub fn headline(section: &Section, record: &LossRecord) -> String {
    let amount = match record.indirect_bytes {
        0 => amount(section.memory, record.direct),
        indirect => format!(
            "{} ({} direct, {} indirect) bytes in {} blocks",
            Commas(record.total_bytes()),
            Commas(record.direct.bytes),
            Commas(indirect),
            Commas(record.direct.blocks),
        ),
    };
    let tags = match record.cuda.tags().join(", ") {
        none if none.is_empty() => none,
        tags => format!(" [{tags}]"),
    };
    let device = record.device.map(|ordinal| format!(" (device {ordinal})"));
    format!(
        "{amount} are {} in loss record {} of {}{}{tags}",
        verdict(record.kind),
        Commas(record.number as u64),
        Commas(section.records.len() as u64),
        device.unwrap_or_default(),
    )
}

pub fn usage(log: &mut Log<'_, '_>, section: &Section) -> io::Result<()> {
    let (memory, noun) = (section.memory, noun(section.memory));
    let (allocs, frees) = (Commas(section.allocs), Commas(section.frees));
    let bytes = Commas(section.bytes_allocated);
    let usage = match memory {
        Memory::Handles => format!("{allocs} created, {frees} destroyed"),
        _ => format!("{allocs} allocs, {frees} frees, {bytes} bytes allocated"),
    };
    log.styled(
        Style::Heading,
        format_args!("{} SUMMARY:", noun.to_uppercase()),
    )?;
    log.line(format_args!(
        "    in use at exit: {}",
        amount(memory, section.in_use())
    ))?;
    log.line(format_args!("  total {noun} usage: {usage}"))?;
    log.blank()
}

pub fn leak_summary(log: &mut Log<'_, '_>, section: &Section, policy: &Policy) -> io::Result<()> {
    let memory = section.memory;
    match memory {
        Memory::Host => log.styled(Style::Heading, "LEAK SUMMARY:")?,
        _ => log.styled(
            Style::Heading,
            format_args!("{} LEAK SUMMARY:", noun(memory).to_uppercase()),
        )?,
    }
    for kind in KINDS {
        let total = section.total(kind);
        let style = match total == Amount::default() {
            true => Style::Plain,
            false => Style::of_kind(kind),
        };
        log.styled(
            style,
            format_args!("{:>18}: {}", verdict(kind), amount(memory, total)),
        )?;
    }
    if !section.heuristics.is_empty() {
        log.line("                      of which reachable via heuristic:")?;
    }
    for (heuristic, &found) in &section.heuristics {
        let name = match heuristic {
            Heuristic::StdString => "stdstring",
            Heuristic::Length64 => "length64",
            Heuristic::NewArray => "newarray",
            Heuristic::MultipleInheritance => "multipleinheritance",
        };
        log.line(format_args!(
            "{:24}{name:19}: {}",
            "",
            amount(memory, found)
        ))?;
    }
    log.line(format_args!(
        "        suppressed: {}",
        amount(memory, section.suppressed())
    ))?;

    let has = |kind| section.total(kind).blocks > 0;
    if policy.leak_check != LeakCheck::Full {
        if KINDS.into_iter().any(has) {
            log.line("Rerun with --leak-check=full to see details of leaked memory")?;
        }
    } else if has(Kind::Reachable) && !policy.shows(memory, Kind::Reachable) {
        log.line("Reachable blocks (those to which a pointer was found) are not shown.")?;
        log.line("To see them, rerun with: --leak-check=full --show-leak-kinds=all")?;
    }
    log.blank()
}
