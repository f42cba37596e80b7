//! The sections on snapshots, heap limits and peaks.

use super::explained::place;
use super::log::{Commas, Log};
use super::section::amount;
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::report::growth::{Growth, Moment, Pressure, PressureEvent, State};
use crate::report::{Policy, Report};
use crate::signal_name;
use leakshim_schema::{Ending, Reason, Unit};
use std::io;

const LARGEST_AT_PEAK: usize = 3;
const LARGEST_UNDER_PRESSURE: usize = 5;

/// Says so if the process went on after this check.
pub fn snapshot(log: &mut Log<'_, '_>, report: &Report) -> io::Result<()> {
    let Ending::Running(snapshot) = &report.dump.ending else {
        return Ok(());
    };
    let reason = match &snapshot.reason {
        Reason::Signal(number) => format!("on {}", signal_name::describe(*number)),
        Reason::SoftMax { space, limit } => format!(
            "when {} usage passed {} bytes",
            space.info().noun,
            Commas(*limit)
        ),
        Reason::Request(name) if name.is_empty() => "at the program's request".to_owned(),
        Reason::Request(name) => format!("at the program's request, as \"{}\"", Escaped(name)),
    };
    log.line(format_args!(
        "Snapshot {} of a running process, taken {reason}",
        snapshot.number
    ))?;
    log.blank()
}

pub fn sections(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    verbose: bool,
) -> io::Result<()> {
    heap_limit(log, report)?;
    let Some(growth) = &report.growth else {
        return Ok(());
    };
    if verbose {
        peaks(log, growth)?;
    }
    if verbose || report.growing().next().is_some() {
        let holders = report.growing().map(|holder| (report, holder, None));
        super::growing::section(log, &[report], holders.collect(), policy)?;
    }
    Ok(())
}

pub fn heap_limit(log: &mut Log<'_, '_>, report: &Report) -> io::Result<()> {
    if !report.pressure.is_empty() {
        log.styled(Style::Heading, "HEAP LIMIT SUMMARY:")?;
    }
    let mut events = report.pressure.iter();
    events.try_for_each(|event| pressure(log, event))
}

fn time(moment: Moment) -> String {
    format!(
        "after {:.3} s and {} allocations",
        moment.micros as f64 / 1e6,
        Commas(moment.allocs)
    )
}

fn largest(log: &mut Log<'_, '_>, state: &State, count: usize) -> io::Result<()> {
    for site in state.sites.iter().take(count) {
        let (live, place) = (amount(site.space, site.live), place(site.allocated_in()));
        log.line(format_args!("      {live} from {place}"))?;
    }
    Ok(())
}

/// The line that introduces the event in every format.
pub fn pressure_headline(event: &Pressure) -> String {
    let (size, noun) = (Commas(event.size), event.space.info().noun);
    let text = match event.event {
        PressureEvent::PassedLimit { limit, raised_to } => format!(
            "A request for {size} bytes took {noun} usage past the soft maximum of {}, which rose to {}",
            Commas(limit),
            Commas(raised_to)
        ),
        PressureEvent::Failed => format!("A {noun} allocation of {size} bytes failed"),
        PressureEvent::NegativeSize => format!(
            "A {noun} allocation of {} bytes failed: the size is negative, most likely after an overflow",
            event.size as i64
        ),
    };
    match event.count {
        0 | 1 => text,
        count => format!("{text} (the first of {} failures here)", Commas(count)),
    }
}

fn pressure(log: &mut Log<'_, '_>, event: &Pressure) -> io::Result<()> {
    log.line(pressure_headline(event))?;
    log.stack(&event.stack)?;
    let in_use = amount(event.space, event.state.total(event.space));
    // A pool's failure is recorded even if nothing keeps the time.
    match event.state.at.allocs {
        0 => log.line(format_args!(" In use then: {in_use}"))?,
        _ => log.line(format_args!(" In use {}: {in_use}", time(event.state.at)))?,
    }
    largest(log, &event.state, LARGEST_UNDER_PRESSURE)?;
    log.blank()
}

fn peaks(log: &mut Log<'_, '_>, growth: &Growth) -> io::Result<()> {
    log.styled(Style::Heading, "PEAK SUMMARY:")?;
    for (&space, peak) in &growth.peaks {
        let live = amount(space, peak.total(space));
        let (noun, its) = match space.info().unit {
            Unit::Count { plural, .. } => (plural, "their"),
            Unit::Bytes { .. } => (space.info().noun, "its"),
        };
        log.line(format_args!(
            "   {noun} at {its} peak, {}: {live}",
            time(peak.at)
        ))?;
        largest(log, peak, LARGEST_AT_PEAK)?;
        if growth.is_before_exit {
            let live = amount(space, growth.last.total(space));
            log.line(format_args!("   {noun} before exit handlers: {live}"))?;
        }
    }
    log.blank()
}
