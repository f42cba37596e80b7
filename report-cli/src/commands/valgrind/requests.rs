//! Answers the client requests that need the options or the log, while the program runs.

use super::options::Options;
use super::sink::Sink;
use crate::escape::complain;
use crate::load;
use crate::render::{Earlier, Output, interim, xml};
use crate::report::interim::{LastCheck, counts};
use crate::report::{LeakCheck, Report};
use crate::symbolize::Symbolizer;
use anyhow::{Context, Result};
use leakshim_schema::requests::{Counts, Question, Request, Selection};
use leakshim_schema::{Dump, Process};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

/// What the requests of a run have left for its report.
#[derive(Default)]
pub struct Served {
    pub earlier: Earlier,
    /// The errors of each process's leak checks, by its pid.
    pub errors: HashMap<u32, u64>,
}

struct Server<'a> {
    options: &'a Options,
    log: &'a Sink,
    symbolizer: Symbolizer,
    last_checks: HashMap<(u32, Vec<String>), LastCheck>,
    /// For each process, whether its last message left a line open.
    open_lines: HashMap<u32, bool>,
    served: Served,
}

pub fn serve(
    connections: &mut dyn Iterator<Item = UnixStream>,
    options: &Options,
    log: &Sink,
) -> Served {
    let mut server = Server {
        options,
        log,
        symbolizer: Symbolizer::new(options.analysis_options.search.clone()),
        last_checks: HashMap::new(),
        open_lines: HashMap::new(),
        served: Served::default(),
    };
    for connection in connections {
        // A process that gets no answer goes by its own counts.
        if let Err(error) = server.answer(&connection) {
            complain(format_args!(
                "warning: cannot answer a client request: {error:#}"
            ));
        }
    }
    server.served
}

impl Server<'_> {
    fn answer(&mut self, mut connection: &UnixStream) -> Result<()> {
        let (mut reader, mut text) = (BufReader::new(connection.take(load::MAX_BYTES)), Vec::new());
        reader.read_until(b'\n', &mut text)?;
        let Question { process, request } = serde_json::from_slice(&text)?;
        let mut dump = || {
            text.clear();
            reader.read_to_end(&mut text)?;
            load::parse(&text)
        };
        let counts = match request {
            Request::Print(text) => self.print(&process, &text).map(|()| Counts::default())?,
            Request::CountErrors => counts(&self.report(dump()?)),
            Request::CheckLeaks(selection) => self.check(dump()?, selection)?,
        };
        let reply = serde_json::to_string(&counts)? + "\n";
        connection
            .write_all(reply.as_bytes())
            .context("its process has gone")
    }

    fn report(&mut self, dump: Dump) -> Report {
        let stacks = self.symbolizer.stacks(&dump);
        let policy = &self.options.analysis_options.policy;
        let mut report = Report::new(Default::default(), dump, &stacks, policy);
        self.options.drop_unwanted_errors(&mut report);
        report
    }

    fn print(&mut self, process: &Process, text: &str) -> io::Result<()> {
        let mut is_in_line = self.open_lines.remove(&process.pid).unwrap_or_default();
        let is_xml = self.options.xml.is_some();
        self.write(process, |out, _| match is_xml {
            true => xml::message(out, text),
            false => interim::message(out, process.pid, text, &mut is_in_line),
        })?;
        self.open_lines.insert(process.pid, is_in_line);
        Ok(())
    }

    fn check(&mut self, dump: Dump, selection: Option<Selection>) -> io::Result<Counts> {
        let (report, options) = (self.report(dump), self.options);
        let (process, mut policy) = (
            &report.dump.process,
            options.analysis_options.policy.clone(),
        );
        policy.leak_check = selection.map_or(LeakCheck::Summary, |_| LeakCheck::Full);

        let of = |pid| (pid, process.command.clone());
        let inherited = || {
            self.last_checks
                .get(&of(process.ppid))
                .filter(|_| process.forked)
        };
        let last = self.last_checks.get(&of(process.pid)).or_else(inherited);
        let mut last = last.cloned().unwrap_or_default();
        let mut selected = last.advance(&report, &policy, selection);
        self.last_checks.insert(of(process.pid), last);

        let errors = selected
            .iter()
            .filter(|it| policy.is_error(it.space, it.record.kind));
        let leak_errors = errors.count() as u64 + u64::from(!report.is_complete());
        *self.served.errors.entry(process.pid).or_default() += leak_errors;

        selected.retain(|it| policy.shows(it.space, it.record.kind));
        let is_in_line = self.open_lines.remove(&process.pid).unwrap_or_default();
        self.write(process, |out, xml_errors| match options.xml {
            Some(_) => xml::interim_check(out, &report, &selected, &policy, xml_errors),
            None => {
                out.write_all(if is_in_line { b"\n" } else { b"" })?;
                interim::check(
                    out,
                    &report,
                    &selected,
                    &policy,
                    options.output.render.quiet,
                )
            }
        })?;
        Ok(Counts {
            leak_errors,
            ..counts(&report)
        })
    }

    /// The log gets the text at once, since a test may read it. XML is kept for the document.
    fn write(
        &mut self,
        process: &Process,
        write: impl FnOnce(&mut Output<'_>, &mut u64) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.options.tracing.hides(process) {
            return Ok(());
        }
        let (mut text, earlier) = (Vec::new(), &mut self.served.earlier);
        Output::with(&mut text, false, |out| write(out, &mut earlier.xml_errors))?;
        let is_xml = self.options.xml.is_some();
        if is_xml || matches!(self.log, Sink::EachProcess(_)) {
            let all = earlier.by_pid.entry(process.pid).or_default();
            all.extend(&text);
            if is_xml {
                return Ok(());
            }
        }
        let is_first = earlier
            .by_pid
            .get(&process.pid)
            .is_some_and(|all| all.len() == text.len());
        // The program's answer does not depend on the log, and the report will complain of it.
        let _ = self.log.append(process.pid, &text, is_first);
        Ok(())
    }
}
