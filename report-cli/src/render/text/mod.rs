//! Memcheck's text format.

pub mod explained;
pub mod growing;
pub mod growth;
pub mod interim;
pub mod log;
pub mod merged;
pub mod notices;
pub mod resident;
pub mod section;
pub mod suppressions;
pub mod system;
pub mod system_remarks;

use super::colour::Style;
use super::options::RenderOptions;
use super::{Document, Output};
use crate::escape::Escaped;
use crate::pipeline::Unchecked;
use crate::report::{LeakCheck, Policy, Report, Space};
use crate::signal_name;
use leakshim_schema::Ending;
use log::{CommandLine, Commas, Log};
use notices::{BANNER, caveats, error};
use std::io::{self};

/// How many clean descendants are named. A build may start thousands.
const MAX_LISTED_PROCESSES: usize = 10;
const MAX_COMMAND_CHARACTERS: usize = 100;

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let (options, analysis) = (document.options, document.analysis);
    if analysis.is_merged && document.reports.len() > 1 {
        return merged::write(out, document);
    }
    let policy = &analysis.policy;
    let is_clean_descendant = |report: &&Report| {
        analysis
            .started_pid
            .is_some_and(|pid| pid != report.dump.process.pid)
            && has_nothing_to_show(report, policy)
    };
    let (clean, others): (Vec<_>, Vec<_>) = document
        .reports
        .iter()
        .copied()
        .partition(is_clean_descendant);
    if !options.quiet {
        list_clean_processes(out, &clean)?;
    }
    for report in others {
        process(
            &mut Log::new(out, report.dump.process.pid),
            report,
            policy,
            options,
        )?;
    }
    document
        .unchecked
        .iter()
        .try_for_each(|process| unchecked(out, process))
}

fn has_nothing_to_show(report: &Report, policy: &Policy) -> bool {
    let unwound_alike = report
        .dump
        .verification
        .is_none_or(|found| found.disagreements == 0);
    let leaks = report.sections.iter().flat_map(|section| &section.records);
    let mut leaks = leaks.filter(|record| record.suppressed.is_none());
    report.error_summary(policy).found.contexts == 0
        && report.shown_stacks(policy).next().is_none()
        && leaks.all(|record| record.kind == leakshim_schema::Kind::Reachable)
        && report.resident.is_none()
        && unwound_alike
}

fn list_clean_processes(out: &mut Output<'_>, reports: &[&Report]) -> io::Result<()> {
    for (index, report) in reports.iter().enumerate() {
        let mut log = Log::new(out, report.dump.process.pid);
        if index == MAX_LISTED_PROCESSES {
            let rest = Commas((reports.len() - index) as u64);
            return log.line(format_args!("Nothing lost in {rest} more processes"));
        }
        let mut command = CommandLine(&report.dump.process.command).to_string();
        if let Some((end, _)) = command.char_indices().nth(MAX_COMMAND_CHARACTERS) {
            command.replace_range(end.., "...");
        }
        if let Ending::Signal(number) = report.dump.ending {
            command += &format!(", which died of {}", signal_name::describe(number));
        }
        log.line(format_args!("Nothing lost in: {command}"))?;
    }
    Ok(())
}

fn unchecked(out: &mut Output<'_>, process: &Unchecked) -> io::Result<()> {
    let mut log = Log::new(out, process.pid);
    log.styled(
        Style::Alarm,
        format_args!("NOT CHECKED: {}", CommandLine(&process.command)),
    )?;
    log.line(format_args!("   {}", Escaped(&process.reason)))
}

fn process(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    options: &RenderOptions,
) -> io::Result<()> {
    let (dump, verbose) = (&report.dump, !options.quiet);
    if verbose {
        log.line(BANNER)?;
        log.line(format_args!(
            "Command: {}",
            CommandLine(&dump.process.command)
        ))?;
        if dump.process.forked {
            log.line(format_args!(
                "Forked from process {}, whose heap it inherited",
                dump.process.ppid
            ))?;
        }
        log.blank()?;
    }
    growth::snapshot(log, report)?;
    caveats(log, report, verbose)?;
    for found in report.shown_errors() {
        log.marker(&policy.error_markers[0])?;
        error(log, found)?;
        log.marker(&policy.error_markers[1])?;
        log.generated_suppression(found.generated_suppression(policy))?;
    }
    if verbose {
        log.blank()?;
    }
    if let Ending::Signal(number) = dump.ending
        && (verbose || [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&number))
    {
        notices::fatal_signal(log, report, number)?;
    }
    sections(log, report, policy, verbose)?;
    system::sections(log, report, policy, options)?;
    if let Some(found) = dump
        .verification
        .filter(|found| verbose || found.disagreements > 0)
    {
        let (stacks, disagreements) = (Commas(found.stacks), Commas(found.disagreements));
        log.styled(
            Style::Heading,
            format_args!("UNWIND SUMMARY: {disagreements} disagreements in {stacks} stacks"),
        )?;
        log.blank()?;
    }
    resident::section(log, report)?;
    growth::sections(log, report, policy, verbose)?;
    if verbose || options.show_error_list {
        error_summary(log, report, policy, options)?;
    }
    Ok(())
}

fn sections(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    verbose: bool,
) -> io::Result<()> {
    let all_freed = report.has_no_possible_leak();
    for section in report.sections.iter().filter(|it| !it.space.is_system()) {
        if verbose {
            section::usage(log, section)?;
        }
        explained::records(log, report, section, policy)?;
        if !verbose || policy.leak_check == LeakCheck::No {
            continue;
        }
        if all_freed && section.space == Space::Host {
            log.line("All heap blocks were freed -- no leaks are possible")?;
            log.blank()?;
        } else {
            section::leak_summary(log, section, policy)?;
        }
    }
    Ok(())
}

fn error_summary(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    options: &RenderOptions,
) -> io::Result<()> {
    let summary = report.error_summary(policy);
    let (found, suppressed) = (summary.found, summary.suppressed);
    if options.show_error_list {
        for (listed, number) in report.shown_errors().zip(1..) {
            log.line(format_args!(
                "{} errors in context {number} of {}:",
                listed.count, found.contexts
            ))?;
            error(log, listed)?;
        }
        suppressions::used(log, report)?;
        suppressions::unused(log, policy)?;
    } else {
        log.line("For lists of detected and suppressed errors, rerun with: -s")?;
    }
    notices::error_summary(log, found, suppressed, report.is_complete())
}
