//! `report-cli` under the name `valgrind`, with Valgrind's command line and defaults.

mod lineage;
mod options;
mod requests;
mod sink;
mod words;

use crate::escape::{Escaped, complain};
use crate::launch::{self, Descendants, Listener, ShimSettings, StartError};
use crate::pipeline::Analysis;
use crate::render::{Colour, Format, Invocation};
use crate::report::Report;
use anyhow::{Result, ensure};
use leakshim_schema::Ending;
use leakshim_schema::requests::{PARENT, SOCKET};
use options::{Options, Request, TrackFds};
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

/// The Valgrind whose options and formats these are. Drivers choose their options by it.
const VERSION: &str = "valgrind-3.19.0\n";
const DISCLAIMER: &str = "leakshim stands in for Valgrind, and does not check reads and writes";
/// Valgrind's status when it cannot start.
const FAILURE: u8 = 1;

#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Valgrind's options, then the command
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// Runs as Valgrind if this process was called as that, by a link or as a subcommand.
///
/// This comes before the usual parser, which would take `--` and `--help` for itself.
pub fn main_if_called() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // CTest, too, knows Valgrind by a part of the file's name.
    let is_link = |path: &OsString| {
        let name = Path::new(path).file_name().unwrap_or_default();
        name.to_string_lossy().contains("valgrind")
    };
    match &arguments[..] {
        [name, rest @ ..] if is_link(name) => Some(main(name, rest)),
        [_, name, rest @ ..] if name == "valgrind" => Some(main(name, rest)),
        _ => None,
    }
}

impl Arguments {
    pub fn main(&self) -> ExitCode {
        main("valgrind".as_ref(), &self.words)
    }
}

fn main(name: &OsStr, arguments: &[OsString]) -> ExitCode {
    run(name, arguments).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "valgrind: {}", Escaped(&format!("{error:#}")));
        error
            .downcast_ref()
            .map_or(FAILURE, StartError::status)
            .into()
    })
}

fn lossy(word: impl AsRef<OsStr>) -> String {
    word.as_ref().to_string_lossy().into_owned()
}

fn run(name: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    let (words, command) = words::gather(arguments);
    let options = Options::parse(&words)?;
    match options.request {
        Request::Run => {}
        Request::Help => return Ok(answer(include_str!("help.txt"))),
        Request::Version => {
            if io::stderr().is_terminal() {
                complain(DISCLAIMER);
            }
            return Ok(answer(VERSION));
        }
    }
    ensure!(
        !command.is_empty(),
        "no program specified; use --help for more information"
    );
    // With XML the log stays empty, but a driver may be waiting for it to be opened.
    let log = options.log.open()?;
    let xml = options
        .xml
        .as_ref()
        .map(sink::Destination::open)
        .transpose()?;

    let listener = Listener::new()?;
    let policy = &options.analysis_options.policy;
    let mut settings = ShimSettings::default()
        .like_valgrind()
        .deep_enough_for(policy.num_callers)
        .with_descriptors_if(policy.counts_each_descriptor)
        .with(SOCKET, listener.path.clone().into());
    if !options.tracing.follows_exec {
        settings = settings.with(PARENT, std::process::id().to_string().into());
    }
    let start = Instant::now();
    let descendants = match (options.tracing.follows_exec, options.error_exitcode) {
        (false, _) => Descendants::Unnoticed,
        (true, 0) => Descendants::Reported,
        (true, _) => Descendants::Judged,
    };
    let (run, served) = listener.during(
        |connections| requests::serve(connections, &options, &log),
        || {
            let is_excused = |process: &_| options.tracing.excludes(process);
            let analysis = &options.analysis_options;
            launch::run_and_read(command, settings, analysis, descendants, is_excused)
        },
    )?;
    let (finished, mut analysis) = run?;
    for report in &mut analysis.reports {
        let errors = served.errors.get(&report.dump.process.pid);
        report.interim_errors = errors.copied().unwrap_or_default();
    }
    let mut output = options.output.clone();
    output.render.color = Colour::Never;
    output.format = if xml.is_some() {
        Format::Xml
    } else {
        Format::Text
    };
    let words = words.iter().map(|word| lossy(&word.text));
    output.render.invocation = Some(Invocation {
        words: std::iter::once(lossy(name)).chain(words).collect(),
        user_comment: options.user_comment.clone(),
        elapsed: start.elapsed(),
        lists_all_descriptors: options.track_fds == TrackFds::All,
        earlier: served.earlier,
    });

    let status = finished.status;
    let command: Vec<_> = command.iter().map(lossy).collect();
    options
        .tracing
        .drop_untraced(&mut analysis, finished.pid, &command);
    adapt(&mut analysis, &options);
    // Under --child-silent-after-fork, Valgrind still gives a child with errors the error exit
    // code, which fails a parent that tests it. So such errors count here too. The exception is a
    // child that dies of a signal, as in a death test, whose status Valgrind leaves alone.
    let was_killed = |report: &Report| matches!(report.dump.ending, Ending::Signal(_));
    let is_silent = |report: &Report| options.tracing.silences(report);
    analysis
        .reports
        .retain(|it| !(is_silent(it) && was_killed(it)));
    let has_errors = analysis.has_errors();
    analysis.reports.retain(|it| !is_silent(it));
    if options.error_exitcode != 0 && has_errors && !analysis.has_errors() {
        complain("a forked process has errors, which --child-silent-after-fork=yes hides");
    }
    let written = match xml {
        Some(xml) => xml.write(&analysis, output),
        None => log.write(&analysis, output),
    };
    if let Err(error) = written {
        complain(error);
    }
    drop(finished);
    Ok(super::run::conclude(
        status,
        has_errors,
        options.error_exitcode,
    ))
}

fn answer(text: &str) -> ExitCode {
    let _ = io::stdout().write_all(text.as_bytes());
    ExitCode::SUCCESS
}

fn adapt(analysis: &mut Analysis, options: &Options) {
    // Valgrind prints a whole report for every process, even a clean one.
    analysis.started_pid = None;
    let ignored_options = options
        .ignored_options
        .iter()
        .map(|option| format!("{option} has no effect"));
    let notes: Vec<_> = std::iter::once(DISCLAIMER.to_owned())
        .chain(ignored_options)
        .collect();
    for report in &mut analysis.reports {
        report.dump.notes.splice(..0, notes.iter().cloned());
        options.drop_unwanted_errors(report);
    }
    // Tools such as CTest search the log only for Valgrind's own lines, so they would miss this
    // one. They do show stderr to the user.
    if !matches!(
        options.log,
        sink::Destination::Descriptor(libc::STDERR_FILENO)
    ) || options.xml.is_some()
    {
        for process in &analysis.unchecked {
            complain(format_args!(
                "NOT CHECKED: {}: {}",
                process.command.join(" "),
                process.reason
            ));
        }
    }
}
