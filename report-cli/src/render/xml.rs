//! Valgrind's XML, protocol 4. Readers take one document a file, so processes that share a file
//! share one, headed by the first of them.

use super::Document;
use super::text::log::CommandLine;
use super::text::section::headline;
use crate::escape::Xml;
use crate::report::{Error, LossRecord, Proposal, Report, Section, Suppressions};
use crate::signal_name;
use crate::symbolize::Stack;
use leakshim_schema::{Ending, Fault, Kind};
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

/// How Valgrind was called, where `report-cli` stands in for it.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The name that it was called by, and its options.
    pub words: Vec<String>,
    pub user_comment: Option<String>,
    pub elapsed: Duration,
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    open: Vec<&'static str>,
    errors: u64,
}

pub fn write(out: &mut dyn Write, document: &Document<'_>) -> io::Result<()> {
    let policy = &document.findings.policy;
    let elapsed = document
        .options
        .invocation
        .as_ref()
        .map(|call| call.elapsed);
    writeln!(out, "<?xml version=\"1.0\"?>\n<valgrindoutput>")?;
    let mut xml = Writer {
        out,
        open: Vec::new(),
        errors: 0,
    };
    xml.heading(document)?;
    xml.status("RUNNING", Duration::ZERO)?;
    let mut counts = Vec::new();
    for report in &document.reports {
        for error in report.shown_errors() {
            counts.push((error.count, xml.errors));
            xml.error(error, &policy.suppressions)?;
        }
    }
    xml.gaps(document)?;
    if let Some(Ending::Signal(number)) = document.first().map(|report| &report.dump.ending) {
        xml.fatal_signal(*number)?;
    }
    xml.status("FINISHED", elapsed.unwrap_or_default())?;
    for section in document.reports.iter().flat_map(|report| &report.sections) {
        for record in section.shown(policy) {
            xml.leak(section, record, &policy.suppressions)?;
        }
    }
    xml.start("errorcounts")?;
    for (count, unique) in counts {
        xml.pair(count, "unique", format_args!("0x{unique:x}"))?;
    }
    xml.end()?;
    xml.start("suppcounts")?;
    for used in document
        .reports
        .iter()
        .flat_map(|report| report.used_suppressions())
    {
        xml.pair(used.count, "name", &used.entry.name)?;
    }
    xml.end()?;
    writeln!(xml.out, "</valgrindoutput>")
}

impl Writer<'_> {
    fn line(&mut self, markup: impl Display) -> io::Result<()> {
        writeln!(self.out, "{:1$}{markup}", "", 2 * self.open.len())
    }

    fn start(&mut self, tag: &'static str) -> io::Result<()> {
        self.line(format_args!("<{tag}>"))?;
        self.open.push(tag);
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        let tag = self.open.pop().unwrap_or_default();
        self.line(format_args!("</{tag}>"))
    }

    /// All text passes through here.
    fn leaf(&mut self, tag: &str, text: impl Display) -> io::Result<()> {
        self.line(format_args!("<{tag}>{}</{tag}>", Xml(&text.to_string())))
    }

    fn leaf_if(&mut self, tag: &str, text: Option<impl Display>) -> io::Result<()> {
        text.map_or(Ok(()), |text| self.leaf(tag, text))
    }

    fn pair(&mut self, count: u64, tag: &str, text: impl Display) -> io::Result<()> {
        self.start("pair")?;
        self.leaf("count", count)?;
        self.leaf(tag, text)?;
        self.end()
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
        self.leaf("protocolversion", 4)?;
        self.leaf("protocoltool", "memcheck")?;
        self.start("preamble")?;
        self.leaf("line", super::text::BANNER)?;
        notes.iter().try_for_each(|note| self.leaf("line", note))?;
        self.leaf("line", format_args!("Command: {}", CommandLine(command)))?;
        self.end()?;
        self.leaf("pid", pid)?;
        self.leaf("ppid", ppid)?;
        self.leaf("tool", "memcheck")?;
        self.leaf_if(
            "usercomment",
            invocation.and_then(|call| call.user_comment.as_ref()),
        )?;
        self.start("args")?;
        let own_name = [env!("CARGO_PKG_NAME").to_owned()];
        self.words("vargv", invocation.map_or(&own_name, |call| &call.words))?;
        self.words("argv", command)?;
        self.end()
    }

    fn words(&mut self, tag: &'static str, words: &[String]) -> io::Result<()> {
        self.start(tag)?;
        self.leaf("exe", words.first().map_or("", String::as_str))?;
        words
            .iter()
            .skip(1)
            .try_for_each(|word| self.leaf("arg", word))?;
        self.end()
    }

    fn status(&mut self, state: &str, time: Duration) -> io::Result<()> {
        let seconds = time.as_secs();
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        let (seconds, millis) = (seconds % 60, time.subsec_millis());
        self.start("status")?;
        self.leaf("state", state)?;
        self.leaf(
            "time",
            format_args!("{days:02}:{hours:02}:{minutes:02}:{seconds:02}.{millis:03} "),
        )?;
        self.end()
    }

    fn fatal_signal(&mut self, number: i32) -> io::Result<()> {
        self.start("fatal_signal")?;
        self.leaf("tid", 1)?;
        self.leaf("signo", number)?;
        self.leaf_if("signame", signal_name::name(number))?;
        self.end()
    }

    fn start_error(&mut self, kind: &str) -> io::Result<()> {
        self.start("error")?;
        self.leaf("unique", format!("0x{:x}", self.errors))?;
        self.errors += 1;
        self.leaf("tid", 1)?;
        self.leaf("kind", kind)
    }

    /// What was not checked is an error, since readers take a document without one for a pass.
    fn gaps(&mut self, document: &Document<'_>) -> io::Result<()> {
        let incomplete = document
            .reports
            .iter()
            .flat_map(|report| &report.dump.incomplete);
        let incomplete = incomplete.map(|reason| format!("CHECK INCOMPLETE: {reason}"));
        let unchecked = document.unchecked.iter().map(|process| {
            format!(
                "NOT CHECKED: {}: {}",
                CommandLine(&process.command),
                process.reason
            )
        });
        let unreadable = document.findings.unreadable.iter();
        let unreadable = unreadable.map(|cause| format!("NOT CHECKED: {cause}"));
        for text in incomplete.chain(unchecked).chain(unreadable) {
            // Readers refuse a kind that they do not know, and an error without a stack.
            self.start_error("ClientCheck")?;
            self.leaf("what", text)?;
            self.line("<stack><frame><ip>0x0</ip></frame></stack>")?;
            self.end()?;
        }
        Ok(())
    }

    fn error(&mut self, error: &Error, suppressions: &Suppressions) -> io::Result<()> {
        self.start_error(match error.fault {
            Fault::MismatchedFree | Fault::MismatchedSize(_) => "MismatchedFree",
            Fault::InvalidDeviceFree(_) => "InvalidFree",
            Fault::DeviceOverrun(_) | Fault::DeviceUnderrun(_) | Fault::DeviceWriteAfterFree(_) => {
                "InvalidWrite"
            }
        })?;
        self.leaf("what", error.headline())?;
        self.stack(&error.stack)?;
        self.related(error.related())?;
        self.proposal(suppressions.for_error(error))?;
        self.end()
    }

    fn leak(
        &mut self,
        section: &Section,
        record: &LossRecord,
        suppressions: &Suppressions,
    ) -> io::Result<()> {
        self.start_error(match record.kind {
            Kind::Definite => "Leak_DefinitelyLost",
            Kind::Indirect => "Leak_IndirectlyLost",
            Kind::Possible => "Leak_PossiblyLost",
            Kind::Reachable => "Leak_StillReachable",
        })?;
        self.start("xwhat")?;
        self.leaf("text", headline(section, record))?;
        self.leaf("leakedbytes", record.total_bytes())?;
        self.leaf("leakedblocks", record.direct.blocks)?;
        self.end()?;
        self.stack(&record.stack)?;
        self.related(record.cuda.related())?;
        self.proposal(suppressions.for_record(record))?;
        self.end()
    }

    fn related<'s>(
        &mut self,
        mut stacks: impl Iterator<Item = (String, &'s Stack)>,
    ) -> io::Result<()> {
        stacks.try_for_each(|(line, stack)| {
            self.leaf("auxwhat", line)?;
            self.stack(stack)
        })
    }

    fn stack(&mut self, stack: &Stack) -> io::Result<()> {
        self.start("stack")?;
        for frame in stack.frames_to_main() {
            self.start("frame")?;
            self.leaf("ip", format_args!("0x{:X}", frame.site.address))?;
            self.leaf_if("obj", frame.object())?;
            self.leaf_if("fn", frame.symbol.function.as_ref())?;
            self.leaf_if("dir", frame.symbol.directory())?;
            self.leaf_if("file", frame.symbol.file())?;
            self.leaf_if("line", frame.symbol.line)?;
            self.end()?;
        }
        self.end()
    }

    fn proposal(&mut self, proposal: Option<Proposal>) -> io::Result<()> {
        let Some(proposal) = proposal else {
            return Ok(());
        };
        self.start("suppression")?;
        self.leaf("sname", Proposal::NAME)?;
        self.leaf("skind", proposal.kind)?;
        self.leaf_if("skaux", proposal.extra.as_ref())?;
        // The protocol has no element for `...`, so only the raw text has those lines.
        for (tag, name) in proposal
            .locations
            .iter()
            .filter_map(|line| line.split_once(':'))
        {
            self.start("sframe")?;
            self.leaf(tag, name)?;
            self.end()?;
        }
        self.start("rawtext")?;
        for line in proposal.to_string().lines() {
            writeln!(self.out, "{}", Xml(line))?;
        }
        self.end()?;
        self.end()
    }
}
