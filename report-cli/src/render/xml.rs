//! Valgrind's XML, protocol 4 or 6. Readers take one document a file, so processes that share a file
//! share one, headed by the first of them.

use super::options::XmlProtocol;
use super::text::interim;
use super::text::log::CommandLine;
use super::text::section::headline;
use super::text::system::{descriptor_headline, leaked_descriptors};
use super::xml_summaries as summaries;
use super::xml_writer::XmlWriter;
use super::{Document, Output};
use crate::report::interim::Selected;
use crate::report::{Error, GeneratedSuppression, LossRecord, Policy, Report, Space};
use crate::signal_name;
use crate::symbolize::{Frame, Stack};
use leakshim_schema::{Descriptor, Ending, Fault, Kind, Opener};
use std::fmt::Display;
use std::io::{self};
use std::time::Duration;

struct ReportWriter<'a> {
    xml: XmlWriter<'a>,
    /// How many `error` elements there have been, by which each gets its `unique`.
    errors: u64,
}

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let policy = &document.analysis.policy;
    let invocation = document.options.invocation.as_ref();
    let elapsed = invocation.map(|call| call.elapsed);
    let has_summaries = document.options.xml_protocol == XmlProtocol::Six;
    // Valgrind does not indent the root's children.
    let mut xml = XmlWriter::new(out, None, 1)?;
    xml.start("valgrindoutput")?;
    let errors = invocation.map_or(0, |call| call.earlier.xml_errors);
    let mut writer = ReportWriter { xml, errors };
    writer.heading(document)?;
    writer.status("RUNNING", Duration::ZERO)?;
    document
        .earlier()
        .try_for_each(|it| writer.xml.insert(it))?;
    let mut counts = Vec::new();
    for report in &document.reports {
        for error in report.shown_errors() {
            counts.push((error.count, writer.errors));
            writer.error(error, policy)?;
        }
    }
    writer.gaps(document)?;
    if let Some(report) = document.first()
        && let Ending::Signal(number) = report.dump.ending
    {
        writer.fatal_signal(report, number)?;
    }
    writer.status("FINISHED", elapsed.unwrap_or_default())?;
    let lists_all = invocation.is_some_and(|call| call.lists_all_descriptors);
    for report in &document.reports {
        writer.descriptors(report, policy, lists_all)?;
    }
    if has_summaries {
        summaries::heap(&mut writer.xml, document)?;
    }
    for section in document.reports.iter().flat_map(|report| &report.sections) {
        for record in section
            .shown(policy)
            .filter(|_| policy.judges(section.space) && section.space != Space::Descriptors)
        {
            writer.leak(headline(section, record), record, policy)?;
        }
    }
    if has_summaries {
        summaries::leaks(&mut writer.xml, document)?;
    }
    writer.xml.start("errorcounts")?;
    for (count, unique) in counts {
        writer.pair(count, "unique", format_args!("0x{unique:x}"))?;
    }
    writer.xml.end()?;
    writer.xml.start("suppcounts")?;
    for used in document
        .reports
        .iter()
        .flat_map(|report| report.used_suppressions())
    {
        writer.pair(used.count, "name", &used.entry.name)?;
    }
    writer.xml.end()?;
    if has_summaries {
        summaries::errors(&mut writer.xml, document)?;
    }
    writer.xml.end()
}

/// The text of a `VALGRIND_PRINTF`, as a fragment.
pub fn message(out: &mut Output<'_>, text: &str) -> io::Result<()> {
    let mut xml = XmlWriter::fragment(out);
    xml.start("clientmsg")?;
    xml.leaf("tid", 1)?;
    xml.leaf_of_lines("text", &[], &Vec::from_iter(text.lines().map(String::from)))?;
    xml.end()
}

/// A check that the program asked for, as a fragment. `errors` counts the `error` elements so far.
pub fn interim_check(
    out: &mut Output<'_>,
    report: &Report,
    shown: &[Selected],
    policy: &Policy,
    errors: &mut u64,
) -> io::Result<()> {
    let mut writer = ReportWriter {
        xml: XmlWriter::fragment(out),
        errors: *errors,
    };
    incomplete(report).try_for_each(|text| writer.gap(text))?;
    for selected in shown {
        writer.leak(interim::headline(selected), &selected.record, policy)?;
    }
    *errors = writer.errors;
    Ok(())
}

fn incomplete(report: &Report) -> impl Iterator<Item = String> {
    let reasons = report.dump.incomplete.iter();
    reasons.map(|reason| format!("CHECK INCOMPLETE: {reason}"))
}

impl ReportWriter<'_> {
    fn pair(&mut self, count: u64, tag: &str, text: impl Display) -> io::Result<()> {
        self.xml.start("pair")?;
        self.xml.leaf("count", count)?;
        self.xml.leaf(tag, text)?;
        self.xml.end()
    }

    fn heading(&mut self, document: &Document<'_>) -> io::Result<()> {
        let invocation = document.options.invocation.as_ref();
        let (pid, ppid, command, notes) = match (document.first(), document.unchecked.first()) {
            (Some(Report { dump, .. }), _) => {
                let process = &dump.process;
                (
                    process.pid,
                    process.ppid,
                    &process.command[..],
                    &dump.notes[..],
                )
            }
            (None, Some(process)) => (
                process.pid,
                std::process::id(),
                &process.command[..],
                &[][..],
            ),
            (None, None) => Default::default(),
        };
        self.xml
            .leaf("protocolversion", document.options.xml_protocol as u8)?;
        self.xml.leaf("protocoltool", "memcheck")?;
        self.xml.start("preamble")?;
        self.xml.leaf("line", super::text::notices::BANNER)?;
        notes
            .iter()
            .try_for_each(|note| self.xml.leaf("line", note))?;
        self.xml
            .leaf("line", format_args!("Command: {}", CommandLine(command)))?;
        self.xml.end()?;
        self.xml.leaf("pid", pid)?;
        self.xml.leaf("ppid", ppid)?;
        self.xml.leaf("tool", "memcheck")?;
        self.xml.leaf_if(
            "usercomment",
            invocation.and_then(|call| call.user_comment.as_ref()),
        )?;
        self.xml.start("args")?;
        let own_name = [env!("CARGO_PKG_NAME").to_owned()];
        self.words("vargv", invocation.map_or(&own_name, |call| &call.words))?;
        self.words("argv", command)?;
        self.xml.end()
    }

    fn words(&mut self, tag: &'static str, words: &[String]) -> io::Result<()> {
        self.xml.start(tag)?;
        self.xml
            .leaf("exe", words.first().map_or("", String::as_str))?;
        words
            .iter()
            .skip(1)
            .try_for_each(|word| self.xml.leaf("arg", word))?;
        self.xml.end()
    }

    fn status(&mut self, state: &str, time: Duration) -> io::Result<()> {
        let seconds = time.as_secs();
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        let (seconds, millis) = (seconds % 60, time.subsec_millis());
        self.xml.start("status")?;
        self.xml.leaf("state", state)?;
        self.xml.leaf(
            "time",
            format_args!("{days:02}:{hours:02}:{minutes:02}:{seconds:02}.{millis:03} "),
        )?;
        self.xml.end()
    }

    fn fatal_signal(&mut self, report: &Report, number: i32) -> io::Result<()> {
        self.xml.start("fatal_signal")?;
        self.xml.leaf("tid", 1)?;
        self.xml.leaf("signo", number)?;
        self.xml.leaf_if("signame", signal_name::name(number))?;
        if report.signalled_frames().next().is_some() {
            self.frames(report.signalled_frames())?;
        }
        self.xml.end()
    }

    fn start_error(&mut self, kind: &str) -> io::Result<()> {
        self.xml.start("error")?;
        self.xml.leaf("unique", format!("0x{:x}", self.errors))?;
        self.errors += 1;
        self.xml.leaf("tid", 1)?;
        self.xml.leaf("kind", kind)
    }

    /// What was not checked is an error, since readers take a document without one for a pass.
    fn gaps(&mut self, document: &Document<'_>) -> io::Result<()> {
        let incomplete = document.reports.iter().flat_map(|it| incomplete(it));
        let unchecked = document.unchecked.iter().map(|process| {
            format!(
                "NOT CHECKED: {}: {}",
                CommandLine(&process.command),
                process.reason
            )
        });
        let unreadable = document.analysis.unreadable.iter();
        let unreadable = unreadable.map(|cause| format!("NOT CHECKED: {cause}"));
        let mut all = incomplete.chain(unchecked).chain(unreadable);
        all.try_for_each(|text| self.gap(text))
    }

    fn gap(&mut self, text: String) -> io::Result<()> {
        // Readers refuse a kind that they do not know.
        self.start_error("ClientCheck")?;
        self.xml.leaf("what", text)?;
        self.empty_stack()?;
        self.xml.end()
    }

    fn error(&mut self, error: &Error, policy: &Policy) -> io::Result<()> {
        self.start_error(match error.fault {
            _ if error.fault.is_mismatch() => "MismatchedFree",
            Fault::InvalidFree(_) | Fault::InvalidDeviceFree(_) => "InvalidFree",
            _ => "InvalidWrite",
        })?;
        self.xml.leaf("what", error.headline())?;
        self.stack(&error.stack)?;
        self.related(error.related())?;
        error
            .whereabouts()
            .map_or(Ok(()), |line| self.xml.leaf("auxwhat", line))?;
        self.generated_suppression(error.generated_suppression(policy))?;
        self.xml.end()
    }

    fn leak(&mut self, headline: String, record: &LossRecord, policy: &Policy) -> io::Result<()> {
        self.start_error(match record.kind {
            Kind::Definite => "Leak_DefinitelyLost",
            Kind::Indirect => "Leak_IndirectlyLost",
            Kind::Possible => "Leak_PossiblyLost",
            Kind::Reachable => "Leak_StillReachable",
        })?;
        self.xml.start("xwhat")?;
        self.xml.leaf("text", headline)?;
        self.xml.leaf("leakedbytes", record.total_bytes())?;
        self.xml.leaf("leakedblocks", record.direct.blocks)?;
        self.xml.end()?;
        self.stack(&record.stack)?;
        self.related(record.cuda.related())?;
        self.generated_suppression(record.generated_suppression(policy))?;
        self.xml.end()
    }

    fn descriptors(&mut self, report: &Report, policy: &Policy, lists_all: bool) -> io::Result<()> {
        if !policy.counts_each_descriptor && !policy.judges(Space::Descriptors) {
            return Ok(());
        }
        for (descriptor, LossRecord { stack, .. }) in leaked_descriptors(report) {
            self.start_descriptor(descriptor)?;
            self.stack(stack)?;
            self.generated_suppression(policy.suppressions.generate_for_descriptor(stack))?;
            self.xml.end()?;
        }
        let open = report.dump.open_descriptors.iter().rev();
        for descriptor in open.filter(|it| lists_all && !matches!(it.opener, Opener::Program(_))) {
            self.start_descriptor(descriptor)?;
            self.empty_stack()?;
            self.xml.end()?;
        }
        Ok(())
    }

    fn start_descriptor(&mut self, descriptor: &Descriptor) -> io::Result<()> {
        let is_file = descriptor.family.is_none() && descriptor.target.starts_with('/');
        self.start_error("FdNotClosed")?;
        self.xml.leaf("fd", descriptor.number)?;
        self.xml
            .leaf_if("path", is_file.then_some(&descriptor.target))?;
        self.xml.leaf("what", descriptor_headline(descriptor))
    }

    /// Readers refuse an error without a stack.
    fn empty_stack(&mut self) -> io::Result<()> {
        self.xml.nested_leaf(&["stack", "frame", "ip"], "0x0")
    }

    fn related<'s>(
        &mut self,
        mut stacks: impl Iterator<Item = (String, &'s Stack)>,
    ) -> io::Result<()> {
        stacks.try_for_each(|(line, stack)| {
            self.xml.leaf("auxwhat", line)?;
            self.stack(stack)
        })
    }

    fn stack(&mut self, stack: &Stack) -> io::Result<()> {
        self.frames(stack.frames_to_main())
    }

    fn frames<'f>(&mut self, frames: impl Iterator<Item = Frame<'f>>) -> io::Result<()> {
        self.xml.start("stack")?;
        for frame in frames {
            self.xml.start("frame")?;
            self.xml
                .leaf("ip", format_args!("0x{:X}", frame.site.address))?;
            self.xml.leaf_if("obj", frame.object())?;
            self.xml.leaf_if("fn", frame.symbol.function.as_ref())?;
            self.xml.leaf_if("dir", frame.symbol.directory())?;
            self.xml.leaf_if("file", frame.symbol.file())?;
            self.xml.leaf_if("line", frame.symbol.line)?;
            self.xml.end()?;
        }
        self.xml.end()
    }

    fn generated_suppression(
        &mut self,
        generated_suppression: Option<GeneratedSuppression>,
    ) -> io::Result<()> {
        let Some(generated_suppression) = generated_suppression else {
            return Ok(());
        };
        self.xml.start("suppression")?;
        self.xml.leaf("sname", GeneratedSuppression::NAME)?;
        self.xml.leaf("skind", generated_suppression.kind)?;
        self.xml
            .leaf_if("skaux", generated_suppression.extra.as_ref())?;
        // The protocol has no element for `...`, so only the raw text has those lines.
        for (tag, name) in generated_suppression
            .locations
            .iter()
            .filter_map(|line| line.split_once(':'))
        {
            self.xml.start("sframe")?;
            self.xml.leaf(tag, name)?;
            self.xml.end()?;
        }
        self.xml.start("rawtext")?;
        for line in generated_suppression.to_string().lines() {
            self.xml.text_line(line)?;
        }
        self.xml.end()?;
        self.xml.end()
    }
}
