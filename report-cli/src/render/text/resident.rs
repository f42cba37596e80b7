//! The section on the resident set, and the same in a sentence for the gate.

use super::explained::place;
use super::log::{CommandLine, Commas, Log};
use super::section::amount;
use crate::render::colour::Style;
use crate::report::resident::{Pin, Resident};
use crate::report::{Report, Space};
use crate::symbolize::authorship;
use std::cmp::Reverse;
use std::io;

/// Of many processes, how many are shown.
const MOST_PROCESSES: usize = 4;

fn parts(resident: &Resident) -> [(&'static str, u64); 5] {
    let parts = &resident.figures.parts;
    [
        ("live blocks", parts.live),
        ("free in the heap", parts.free),
        ("mappings", parts.mappings),
        ("stacks", parts.stacks),
        ("files", parts.files),
    ]
}

/// The line that introduces the blocks in every format.
pub fn pin_headline(pin: &Pin) -> String {
    let (pinned, live) = (Commas(pin.pinned), amount(Space::Host, pin.live));
    format!("{pinned} free bytes are pinned by {live}")
}

fn trim_sentence(resident: &Resident) -> Option<String> {
    let bytes = Commas(resident.figures.trimmable?);
    Some(format!("malloc_trim(0) would give back {bytes} bytes"))
}

pub fn section(log: &mut Log<'_, '_>, report: &Report) -> io::Result<()> {
    let Some(resident) = &report.resident else {
        return Ok(());
    };
    let figures = &resident.figures;
    log.styled(Style::Heading, "RESIDENT SUMMARY:")?;
    let when = match figures.is_before_exit {
        true => " before exit handlers",
        false => "",
    };
    let (total, own) = (Commas(figures.parts.total()), Commas(figures.parts.own));
    log.line(format_args!(
        "{:>19}: {total} bytes{when}, without leakshim's own {own}",
        "resident"
    ))?;
    let requested = format!(" ({} asked for)", amount(Space::Host, figures.requested));
    let remarks = [requested.as_str()].into_iter().chain([""; 4]);
    for ((name, bytes), remark) in parts(resident).into_iter().zip(remarks) {
        log.line(format_args!("{name:>19}: {} bytes{remark}", Commas(bytes)))?;
    }
    if figures.is_estimate {
        log.line("The split is an estimate: pages are swapped out, or this kernel does not say which are resident")?;
    }
    log.blank()?;
    if resident.keeps_much() {
        free_memory(log, resident)?;
    }
    Ok(())
}

fn free_memory(log: &mut Log<'_, '_>, resident: &Resident) -> io::Result<()> {
    let figures = &resident.figures;
    for pin in &resident.pins {
        log.styled(Style::Heading, pin_headline(pin))?;
        log.stack(&pin.stack)?;
        log.blank()?;
    }
    let mut sentences = Vec::new();
    if figures.unpinned >= figures.parts.free / 4 {
        let place = match figures.trimmable {
            Some(_) => "lie above the last live block of their heap",
            None => "are in pages that the allocator keeps, with no live block",
        };
        sentences.push(format!("{} free bytes {place}", Commas(figures.unpinned)));
    }
    sentences.extend(trim_sentence(resident));
    if resident.has_python_objects {
        sentences.push("Python's small objects were in this heap. To measure with its own allocator, use --python=off".into());
    }
    sentences.iter().try_for_each(|text| log.line(text))?;
    sentences.first().map_or(Ok(()), |_| log.blank())
}

/// The processes with the largest resident sets, in order.
fn largest<'a>(reports: &[&'a Report]) -> Vec<(&'a Report, &'a Resident)> {
    let measured = reports.iter().copied();
    let mut all = Vec::from_iter(measured.filter_map(|it| Some((it, it.resident.as_ref()?))));
    all.sort_by_key(|(_, resident)| Reverse(resident.figures.parts.total()));
    all.truncate(MOST_PROCESSES);
    all
}

/// The sections of the largest of many processes.
pub fn sections(out: &mut crate::render::Output<'_>, reports: &[&Report]) -> io::Result<()> {
    largest(reports).into_iter().try_for_each(|(report, _)| {
        let process = &report.dump.process;
        let log = &mut Log::new(out, process.pid);
        log.line(format_args!("Command: {}", CommandLine(&process.command)))?;
        section(log, report)
    })
}

/// The gate's notes, on the largest processes.
pub fn notes(reports: &[&Report]) -> Vec<String> {
    let mut notes = Vec::new();
    for (report, resident) in largest(reports) {
        let process = &report.dump.process;
        let program = CommandLine(&process.command[..process.command.len().min(1)]);
        let parts = parts(resident).map(|(name, bytes)| format!("{name} {}", Commas(bytes)));
        notes.push(format!(
            "note: {program} ({}) had {} bytes resident: {}",
            process.pid,
            Commas(resident.figures.parts.total()),
            parts.join("; ")
        ));
        notes.extend(resident.pins.iter().map(|pin| {
            let line = place(authorship::own_frames(&pin.stack).next());
            format!("note: {} from {line}", pin_headline(pin))
        }));
        let trim = trim_sentence(resident).filter(|_| resident.keeps_much());
        notes.extend(trim.map(|sentence| format!("note: {sentence}")));
    }
    notes
}
