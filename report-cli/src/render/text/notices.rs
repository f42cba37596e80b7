//! The lines that the report of one process and the merged report have in common.

use super::log::{Commas, Log};
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::report::{Error, ErrorCount, Report};
use crate::signal_name;
use std::io;

pub const BANNER: &str = concat!(
    "leakshim ",
    env!("CARGO_PKG_VERSION"),
    ", a leak checker for host and device memory"
);

pub fn caveats(log: &mut Log<'_, '_>, report: &Report, verbose: bool) -> io::Result<()> {
    if !report.is_complete() {
        log.styled(
            Style::Alarm,
            "CHECK INCOMPLETE: this report may be wrong, and may miss leaks",
        )?;
        for reason in &report.dump.incomplete {
            log.line(format_args!("   {}", Escaped(reason)))?;
        }
        log.blank()?;
    }
    for buffers in &report.unchecked_buffers {
        let (blocks, reason) = (Commas(buffers.blocks), Escaped(&buffers.reason));
        log.line(format_args!(
            "{blocks} device buffers were left unchecked, as {reason}"
        ))?;
        log.stack(&buffers.stack)?;
        log.blank()?;
    }
    if verbose && !report.dump.notes.is_empty() {
        for note in &report.dump.notes {
            log.line(format_args!("Note: {}", Escaped(note)))?;
        }
        log.blank()?;
    }
    Ok(())
}

pub fn error(log: &mut Log<'_, '_>, error: &Error) -> io::Result<()> {
    log.styled(Style::Alarm, error.headline())?;
    log.stack(&error.stack)?;
    error
        .whereabouts()
        .map_or(Ok(()), |line| log.line(format_args!(" {line}")))?;
    log.related(error.related())?;
    log.blank()
}

pub fn fatal_signal(log: &mut Log<'_, '_>, report: &Report, number: i32) -> io::Result<()> {
    let signal = signal_name::describe(number);
    log.styled(
        Style::Alarm,
        format_args!("Process terminating with default action of {signal}"),
    )?;
    log.frames(report.signalled_frames())?;
    log.blank()
}

/// The last lines of a report.
pub fn error_summary(
    log: &mut Log<'_, '_>,
    found: ErrorCount,
    suppressed: ErrorCount,
    is_complete: bool,
) -> io::Result<()> {
    if !is_complete {
        log.styled(
            Style::Alarm,
            "CHECK INCOMPLETE, for the reasons at the top: this counts as an error",
        )?;
    }
    let style = if found.errors == 0 {
        Style::Success
    } else {
        Style::Alarm
    };
    log.styled(
        style,
        format_args!(
            "ERROR SUMMARY: {} errors from {} contexts (suppressed: {} from {})",
            found.errors, found.contexts, suppressed.errors, suppressed.contexts
        ),
    )
}
