//! Loss records with their causes and their holders.

use super::log::{Commas, FrameText, Log};
use super::section::{self, amount};
use super::system_remarks;
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::report::causes::{Cause, Explained, FreedHolder};
use crate::report::holders::{Path, Step};
use crate::report::{Amount, LossRecord, Policy, Report, Section, Space};
use crate::symbolize::Frame;
use leakshim_schema::Unit;
use std::collections::HashMap;
use std::io;

/// Of the paths to one site, and of the other records and holders of one cause.
const MOST_LISTED: usize = 3;

/// The records of one cause are shown as one finding, in the place of the largest.
pub fn records(
    log: &mut Log<'_, '_>,
    report: &Report,
    section: &Section,
    policy: &Policy,
) -> io::Result<()> {
    let mut causes = HashMap::new();
    for cause in &report.causes {
        let parts = cause
            .records
            .iter()
            .filter(|part| part.space == section.space);
        causes.extend(parts.map(|part| (part.number, cause)));
    }
    for record in section.shown(policy) {
        let cause = causes.get(&record.number);
        let parts = cause.iter().flat_map(|cause| &cause.records);
        let parts: Vec<&Explained> = parts.filter(|part| part.space == section.space).collect();
        if parts
            .first()
            .is_some_and(|largest| largest.number != record.number)
        {
            continue;
        }
        let members: Vec<&LossRecord> = parts
            .iter()
            .map(|part| &section.records[part.number - 1])
            .collect();
        log.marker(&policy.error_markers[0])?;
        log.styled(
            Style::of_kind(record.kind),
            headline(section, record, &members),
        )?;
        log.stack(&record.stack)?;
        log.related(record.cuda.related())?;
        if let Some(remark) = system_remarks::of_record(report, section.space, record) {
            log.line(format_args!(" {remark}"))?;
        }
        if let Some(cause) = cause {
            other_sites(log, section.space, &members)?;
            last_holders(log, cause, &parts, &members)?;
        }
        held_by(log, &report.holders.of_record(record))?;
        log.blank()?;
        log.marker(&policy.error_markers[1])?;
        for record in std::iter::once(record).chain(members.into_iter().skip(1)) {
            log.generated_suppression(record.generated_suppression(policy))?;
        }
    }
    Ok(())
}

/// The cause or the holders of one record, as far as `report` knows them.
pub fn remarks(
    log: &mut Log<'_, '_>,
    report: &Report,
    space: Space,
    record: &LossRecord,
) -> io::Result<()> {
    if let Some(cause) = report.cause_of(space, record) {
        last_holders(log, cause, &[], &[])?;
    }
    held_by(log, &report.holders.of_record(record))
}

/// For example `56-byte blocks`.
pub fn blocks(holder: &FreedHolder) -> String {
    holder.size.map_or("blocks".to_owned(), |size| {
        format!("{}-byte blocks", Commas(size))
    })
}

/// What introduces the stack of a holder's release.
pub fn freed(holder: &FreedHolder) -> &'static str {
    match holder.was_outgrown() {
        true => "whose container dropped the pointers some time after it grew",
        false => "which were freed",
    }
}

fn headline(section: &Section, largest: &LossRecord, members: &[&LossRecord]) -> String {
    let mut whole = largest.clone();
    for other in members.iter().skip(1) {
        whole.direct += other.direct;
        whole.indirect_bytes += other.indirect_bytes;
    }
    match members.len() {
        0 | 1 => section::headline(section, &whole),
        count => format!(
            "{}, and {} more with the same cause",
            section::headline(section, &whole),
            Commas(count as u64 - 1)
        ),
    }
}

/// Unlike a stack's line, which is Memcheck's, this gives an inlined function its scope.
pub fn place(frame: Option<Frame<'_>>) -> String {
    let Some(frame) = frame else {
        return "???".to_owned();
    };
    let mut symbol = frame.symbol.clone();
    symbol.function = symbol.qualified_name().map(Into::into).or(symbol.function);
    let (site, symbol) = (frame.site, &symbol);
    FrameText(Frame { site, symbol }).to_string()
}

/// The lines that made a finding's blocks, where there is more than one.
fn other_sites(log: &mut Log<'_, '_>, space: Space, members: &[&LossRecord]) -> io::Result<()> {
    let mut sums: HashMap<String, Amount> = HashMap::new();
    for record in members {
        *sums.entry(place(record.allocated_in())).or_default() += record.direct;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    if sums.len() < 2 {
        return Ok(());
    }
    sums.sort_by(|(one, a), (other, b)| (b.bytes, b.blocks, one).cmp(&(a.bytes, a.blocks, other)));
    let listed = sums.len().min(3 * MOST_LISTED);
    for (place, sum) in &sums[..listed] {
        log.line(format_args!(
            " {} were allocated in {place}",
            amount(space, *sum)
        ))?;
    }
    match sums.len() - listed {
        0 => Ok(()),
        rest => log.line(format_args!(
            " and the rest in {} other places",
            Commas(rest as u64)
        )),
    }
}

fn last_holders(
    log: &mut Log<'_, '_>,
    cause: &Cause,
    parts: &[&Explained],
    members: &[&LossRecord],
) -> io::Result<()> {
    let explained: u64 = parts.iter().map(|part| part.lost.blocks).sum();
    let all: u64 = members.iter().map(|record| record.direct.blocks).sum();
    let pointers = match explained < all {
        true => format!("The last known pointers to {} of them", Commas(explained)),
        false => "The last known pointers".to_owned(),
    };
    let Some((chief, others)) = cause.holders.split_first() else {
        return Ok(());
    };
    log.line(format_args!(
        " {pointers} were in {} allocated",
        blocks(chief)
    ))?;
    log.stack(&chief.allocated_at)?;
    for other in others.iter().take(MOST_LISTED) {
        log.line(format_args!(
            " or in {} allocated in {}",
            blocks(other),
            place(other.allocated_in())
        ))?;
    }
    log.line(format_args!(" {}", freed(chief)))?;
    log.stack(&chief.freed_at)
}

pub fn held_by(log: &mut Log<'_, '_>, paths: &[Path]) -> io::Result<()> {
    for path in paths.iter().take(MOST_LISTED) {
        log.line(format_args!(" held by {}", Escaped(&describe(path))))?;
        for step in &path.steps {
            log.line(format_args!(
                "   {}: allocated in {}",
                Escaped(&step.label),
                place(step.allocated_in())
            ))?;
        }
    }
    Ok(())
}

/// `static GEMM()::kernels -> map node -> Kernel -> 16,384 device bytes, 30 times`
pub fn describe(path: &Path) -> String {
    let arrow = |step: &Step| if step.skips { " -> ... -> " } else { " -> " };
    let mut text = path.root.name.clone();
    for step in &path.steps {
        text += arrow(step);
        text += &step.label;
    }
    let end = &path.end;
    let (info, blocks) = (end.space.info(), Commas(end.live.blocks));
    let bytes = match end.space {
        Space::Host => "bytes".to_owned(),
        Space::Mappings => "mapped bytes".to_owned(),
        _ => format!("{} bytes", info.noun),
    };
    let amount = match (info.unit, end.each()) {
        (Unit::Count { plural, .. }, _) => format!("{blocks} {plural}"),
        (_, Some(size)) if end.live.blocks == 1 => format!("{} {bytes}", Commas(size)),
        (_, Some(size)) => format!("{} {bytes}, {blocks} times", Commas(size)),
        (_, None) => format!("{} {bytes} in {blocks} blocks", Commas(end.live.bytes)),
    };
    text += arrow(end);
    match end.is_named() {
        true => text + &format!("{} ({amount})", end.label),
        false => text + &amount,
    }
}
