//! The sections on mappings, threads and descriptors.
//!
//! Scripts search a log for the lines of Memcheck's summaries, and these are only notes. So none of
//! them has those words.

use super::explained;
use super::log::Log;
use super::section::amount;
use crate::escape::Escaped;
use crate::render::colour::Style;
use crate::render::options::RenderOptions;
use crate::report::{Amount, KINDS, LeakCheck, LossRecord, Policy, Report, Section, Space};
use leakshim_schema::{Descriptor, Ending, Kind, Opener};
use std::io;

const STANDARD_STREAMS: u32 = 3;

/// All three sections of one process.
pub fn sections(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    options: &RenderOptions,
) -> io::Result<()> {
    // Valgrind has no such sections, and under `-q` its callers take any output for an error.
    let is_valgrind = options.invocation.is_some();
    for section in &report.sections {
        let is_wanted = match section.space {
            Space::Mappings | Space::Threads if is_valgrind => !options.quiet && has_leaks(section),
            Space::Mappings | Space::Threads => {
                has_leaks(section) || section.shown(policy).next().is_some()
            }
            _ => false,
        };
        if !is_wanted {
            continue;
        }
        if !options.quiet {
            summary(log, section, policy)?;
        }
        explained::records(log, report, section, policy)?;
    }
    descriptors(log, report, policy, options)
}

pub fn has_leaks(section: &Section) -> bool {
    let mut records = section.records.iter();
    records.any(|record| record.suppressed.is_none() && record.kind != Kind::Reachable)
}

pub fn summary(log: &mut Log<'_, '_>, section: &Section, policy: &Policy) -> io::Result<()> {
    let space = section.space;
    log.styled(
        Style::Heading,
        format_args!("{}:", space.info().usage_heading),
    )?;
    let words = |kind| match (space, kind) {
        (Space::Threads, Kind::Reachable) => "still running",
        (Space::Threads, _) => "never joined",
        (Space::Descriptors, Kind::Reachable) => "ignored",
        (Space::Descriptors, _) => "never closed",
        (_, Kind::Definite) => "lost",
        (_, Kind::Indirect) => "lost indirectly",
        (_, Kind::Possible) => "perhaps lost",
        (_, Kind::Reachable) => "still held",
    };
    let totals = KINDS.map(|kind| (words(kind), section.total(kind)));
    for (words, total) in totals
        .into_iter()
        .chain([("in suppressions", section.suppressed())])
    {
        if total != Amount::default() {
            log.line(format_args!("{words:>18}: {}", amount(space, total)))?;
        }
    }
    if policy.leak_check != LeakCheck::Full {
        log.line("Rerun with --leak-check=full to see where they came from")?;
    }
    log.blank()
}

/// The line that introduces a descriptor in Valgrind's formats.
pub fn descriptor_headline(descriptor: &Descriptor) -> String {
    let (number, target) = (descriptor.number, Escaped(&descriptor.target));
    match &descriptor.family {
        Some(family) => format!("Open {} socket {number}: {target}", Escaped(family)),
        None => format!("Open file descriptor {number}: {target}"),
    }
}

/// Each descriptor that the program leaked and that is not suppressed, the highest first.
pub fn leaked_descriptors(report: &Report) -> Vec<(&Descriptor, &LossRecord)> {
    let sections = report
        .sections
        .iter()
        .filter(|it| it.space == Space::Descriptors);
    let records = sections.flat_map(|section| &section.records);
    let records = records.filter(|it| it.suppressed.is_none() && it.kind == Kind::Definite);
    let mut all = Vec::from_iter(records.flat_map(|record| {
        let own = report.system.descriptors(Space::Descriptors, &record.parts);
        own.into_iter().map(move |descriptor| (descriptor, record))
    }));
    all.sort_by_key(|(descriptor, _)| std::cmp::Reverse(descriptor.number));
    all
}

/// Valgrind's list, whatever `--leak-check` says.
fn descriptors(
    log: &mut Log<'_, '_>,
    report: &Report,
    policy: &Policy,
    options: &RenderOptions,
) -> io::Result<()> {
    let (open, leaked) = (&report.dump.open_descriptors, leaked_descriptors(report));
    let lists_all = options
        .invocation
        .as_ref()
        .is_some_and(|it| it.lists_all_descriptors);
    if report.dump.descriptors.is_none() || options.quiet && leaked.is_empty() && !lists_all {
        return Ok(());
    }
    let standard = open
        .iter()
        .filter(|it| it.number < STANDARD_STREAMS)
        .count();
    let moment = match report.dump.ending {
        Ending::Running(_) => "now",
        _ => "at exit",
    };
    log.styled(
        Style::Heading,
        format_args!(
            "FILE DESCRIPTORS: {} open ({standard} std) {moment}.",
            open.len()
        ),
    )?;
    let mut generated = std::collections::HashSet::new();
    for &(descriptor, record) in &leaked {
        log.styled(Style::of_kind(record.kind), descriptor_headline(descriptor))?;
        match record.stack.callers() {
            [] => log.line("   <opened by a call that leakshim does not follow>")?,
            _ => log.stack(&record.stack)?,
        }
        log.blank()?;
        if generated.insert(record.number) {
            let entry = policy.suppressions.generate_for_descriptor(&record.stack);
            log.generated_suppression(entry)?;
        }
    }
    for descriptor in open.iter().rev().filter(|_| lists_all) {
        let origin = match descriptor.opener {
            Opener::Program(_) => continue,
            Opener::Parent => "inherited from parent",
            Opener::Standard => "a standard stream that the program replaced",
            Opener::Driver => "the CUDA driver's own",
        };
        log.line(descriptor_headline(descriptor))?;
        log.line(format_args!("   <{origin}>"))?;
        log.blank()?;
    }
    match leaked.is_empty() && !lists_all {
        true => log.blank(),
        false => Ok(()),
    }
}
