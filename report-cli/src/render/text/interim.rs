//! What the program's client requests put in the log while it runs.

use super::log::{Commas, Log};
use super::{notices, section};
use crate::escape::Escaped;
use crate::render::Output;
use crate::report::interim::{Selected, figures};
use crate::report::{Policy, Report};
use std::io::{self, Write};

/// The text of a `VALGRIND_PRINTF`. `is_in_line` says whether the last one left a line open.
pub fn message(
    out: &mut Output<'_>,
    pid: u32,
    text: &str,
    is_in_line: &mut bool,
) -> io::Result<()> {
    for piece in text.split_inclusive('\n') {
        if !*is_in_line {
            write!(out, "**{pid}** ")?;
        }
        let line = piece.strip_suffix('\n');
        write!(out, "{}", Escaped(line.unwrap_or(piece)))?;
        *is_in_line = line.is_none();
        if !*is_in_line {
            writeln!(out)?;
        }
    }
    Ok(())
}

pub fn check(
    out: &mut Output<'_>,
    report: &Report,
    shown: &[Selected],
    policy: &Policy,
    is_quiet: bool,
) -> io::Result<()> {
    let log = &mut Log::new(out, report.dump.process.pid);
    notices::caveats(log, report, false)?;
    for selected in shown {
        log.marker(&policy.error_markers[0])?;
        log.line(headline(selected))?;
        log.stack(&selected.record.stack)?;
        log.blank()?;
        log.marker(&policy.error_markers[1])?;
        log.generated_suppression(selected.record.generated_suppression(policy))?;
    }
    let sections = report.sections.iter();
    let mut sections = sections.filter(|it| !is_quiet && !it.space.is_system());
    sections.try_for_each(|it| section::leak_summary(log, it, policy))
}

/// For example `80 (+40) bytes in 2 (+1) blocks are definitely lost in loss record 3 of 4`.
pub fn headline(
    Selected {
        space,
        record,
        before,
        among,
    }: &Selected,
) -> String {
    let now = figures(record);
    let what = match before {
        Some(old) if space.has_bytes() => {
            let direct = with_change(old.direct.bytes, now.direct.bytes);
            let bytes = match (old.indirect_bytes, now.indirect_bytes) {
                (0, 0) => direct,
                (was, is) => format!(
                    "{} ({direct} direct, {} indirect)",
                    with_change(old.direct.bytes.saturating_add(was), record.total_bytes()),
                    with_change(was, is)
                ),
            };
            let blocks = with_change(old.direct.blocks, now.direct.blocks);
            format!(
                "{bytes} bytes in {blocks} blocks are {}",
                section::verdict(record.kind)
            )
        }
        _ => section::amount_and_kind(*space, record.kind, now.direct, now.indirect_bytes),
    };
    let place = match [record.number, *among].map(|it| Commas(it as u64)) {
        _ if now.direct.blocks == 0 => "a loss record that has gone".to_owned(),
        [number, among] => format!("loss record {number} of {among}"),
    };
    format!("{what} in {place}{}", section::tags(record))
}

fn with_change(old: u64, new: u64) -> String {
    let sign = if new < old { '-' } else { '+' };
    format!("{} ({sign}{})", Commas(new), Commas(new.abs_diff(old)))
}
