//! Many processes' reports as one, in Memcheck's form, with each site once.

use super::log::{CommandLine, Commas, Log};
use super::{explained, growing, growth, notices, section, suppressions, system};
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::render::{Document, Output};
use crate::report::{ErrorCount, LeakCheck, Merged, Policy, Report, Share};
use leakshim_schema::Ending;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self};

/// How many processes, and how many commands, are named.
const MAX_NAMED: usize = 4;

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let (policy, verbose) = (&document.analysis.policy, !document.options.quiet);
    let (merged, reports) = (Merged::new(&document.reports), &document.reports);
    // Tools that parse Memcheck's log need a pid on each line, so the first process's is used.
    let pid = reports[0].dump.process.pid;
    if verbose {
        preamble(&mut Log::new(out, pid), reports)?;
    }
    for report in reports {
        let mut log = Log::new(out, report.dump.process.pid);
        notices::caveats(&mut log, report, false)?;
        if let Ending::Signal(number) = report.dump.ending {
            notices::fatal_signal(&mut log, report, number)?;
        }
    }
    let log = &mut Log::new(out, pid);
    for (error, shares) in merged.errors.iter() {
        if error.suppressed.is_none() {
            log.line(format_args!("Seen {}", spread(reports, shares)))?;
            notices::error(log, error)?;
            log.generated_suppression(error.generated_suppression(policy))?;
        }
    }
    for merged in &merged.sections {
        let total = &merged.total;
        let is_system = total.space.is_system();
        if verbose && !is_system {
            section::usage(log, total)?;
        } else if verbose && system::has_leaks(total) {
            system::summary(log, total, policy)?;
        }
        for record in total.shown(policy) {
            let shares = &merged.shares[record.number - 1];
            log.line(format_args!("Seen {}", spread(reports, shares)))?;
            log.styled(
                Style::of_kind(record.kind),
                section::headline(total, record),
            )?;
            log.stack(&record.stack)?;
            explained::remarks(log, reports[shares[0].process], total.space, record)?;
            log.blank()?;
            log.generated_suppression(record.generated_suppression(policy))?;
        }
        if verbose && policy.leak_check != LeakCheck::No && !is_system {
            section::leak_summary(log, total, policy)?;
        }
    }
    super::resident::sections(out, reports)?;
    for report in reports {
        growth::heap_limit(&mut Log::new(out, report.dump.process.pid), report)?;
    }
    let log = &mut Log::new(out, pid);
    if !merged.growing.is_empty() || verbose && reports.iter().all(|it| it.growth.is_some()) {
        growing(log, &merged, policy)?;
    }
    if document.options.show_error_list {
        for line in suppressions::listed(reports, policy) {
            log.verbose_line(line)?;
        }
    }
    if verbose || document.options.show_error_list {
        error_summary(log, &merged, policy)?;
    }
    Ok(())
}

fn preamble(log: &mut Log<'_, '_>, reports: &[&Report]) -> io::Result<()> {
    log.line(notices::BANNER)?;
    let count = Commas(reports.len() as u64);
    log.line(format_args!("Merged by site from {count} processes"))?;
    let (mut commands, mut notes) = (BTreeMap::new(), BTreeMap::new());
    for dump in reports.iter().map(|report| &report.dump) {
        *commands.entry(&dump.process.command).or_insert(0) += 1;
        for note in &dump.notes {
            *notes.entry(note).or_insert(0) += 1;
        }
    }
    for (command, &count) in commands.iter().take(MAX_NAMED) {
        let (command, count) = (CommandLine(command), Commas(count));
        log.line(format_args!("Command: {command} ({count} of them)"))?;
    }
    if let rest @ 1.. = commands.len().saturating_sub(MAX_NAMED) {
        log.line(format_args!("and {} more commands", Commas(rest as u64)))?;
    }
    for (note, count) in notes {
        let (note, count) = (Escaped(note), Commas(count));
        log.line(format_args!("Note, on {count} of them: {note}"))?;
    }
    log.blank()
}

/// Each holder has the figures of the first process in which it grew.
fn growing(log: &mut Log<'_, '_>, merged: &Merged<'_>, policy: &Policy) -> io::Result<()> {
    let mut holders = Vec::from_iter(merged.growing.iter().map(|(holder, shares)| {
        let seen = format!("Seen {}", spread(merged.reports, shares));
        (merged.reports[shares[0].process], *holder, Some(seen))
    }));
    holders.sort_by_cached_key(|(_, holder, _)| (holder.fate, Reverse(holder.gained().bytes)));
    growing::section(log, merged.reports, holders, policy)
}

/// For example `in 2 of 8 processes: rank 0 (node1), rank 5 (node2)`.
pub fn spread(reports: &[&Report], shares: &[Share]) -> String {
    let name = |share: &Share| {
        let process = &reports[share.process].dump.process;
        let program = process.executable.rsplit('/').next().unwrap_or_default();
        match process.rank {
            Some(rank) => format!("rank {rank} ({})", Escaped(&process.host)),
            None => format!("{} ({})", process.pid, Escaped(program)),
        }
    };
    let mut names: Vec<_> = shares.iter().take(MAX_NAMED).map(name).collect();
    names.extend((shares.len() > MAX_NAMED).then(|| "...".to_owned()));
    let [some, all] = [shares.len(), reports.len()].map(|count| Commas(count as u64));
    format!("in {some} of {all} processes: {}", names.join(", "))
}

/// Each process's errors count, and each site is one context.
fn error_summary(log: &mut Log<'_, '_>, merged: &Merged<'_>, policy: &Policy) -> io::Result<()> {
    let mut sides = [ErrorCount::default(); 2];
    let mut count = |is_suppressed: bool, errors: u64| {
        let side = &mut sides[usize::from(is_suppressed)];
        side.errors = side.errors.saturating_add(errors);
        side.contexts += 1;
    };
    for section in &merged.sections {
        for (record, shares) in section.total.records.iter().zip(&section.shares) {
            if policy.is_error(section.total.space, record.kind) {
                count(record.suppressed.is_some(), shares.len() as u64);
            }
        }
    }
    for (error, _) in &merged.errors {
        count(error.suppressed.is_some(), error.count);
    }
    let incomplete = merged.reports.iter().filter(|it| !it.is_complete());
    let incomplete = incomplete.count() as u64;
    if incomplete > 0 {
        count(false, incomplete);
    }
    let [found, suppressed] = sides;
    notices::error_summary(log, found, suppressed, incomplete == 0)
}
