//! What Valgrind's options mean here.

use super::lineage::Tracing;
use super::sink::Destination;
use super::words::OptionWord;
use crate::pipeline::AnalysisOptions;
use crate::render::OutputOptions;
use crate::report::{Generate, KINDS, Kinds, LeakCheck, Report, SuppressionFile};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Parser, ValueEnum};
use leakshim_schema::Kind;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Options for Valgrind's own machinery, or for checks of reads and writes.
const IRRELEVANT_OPTIONS: &str = "alignment allow-mismatched-debuginfo aspace-minaddr \
    avg-transtab-entry-size command-line-only core-redzone-size debug-dump debuginfo-server \
    default-suppressions dsymutil dump-error enable-debuginfod error-limit \
    expensive-definedness-checks fair-sched free-fill freelist-big-blocks freelist-vol \
    ignore-range-below-sp ignore-ranges input-fd keep-debuginfo keep-stacktraces kernel-variant \
    launched-with-multi main-stacksize malloc-fill max-guard-pages max-stackframe max-threads \
    modify-fds num-transtab-sectors \
    partial-loads-ok profile-flags profile-heap profile-interval progress-interval px-default \
    px-file-backed read-var-info realloc-zero-bytes-frees redzone-size \
    require-text-symbol resync-filter sanity-level scheduling-quantum show-emwarns \
    show-realloc-size-zero sigill-diagnostics sim-hints smc-check soname-synonyms stats \
    sym-offsets trace-cfi trace-flags trace-malloc trace-notabove trace-notbelow trace-redir \
    trace-sched trace-signals trace-symtab trace-symtab-patt trace-syscalls track-origins \
    undef-value-errors unw-stack-scan-frames unw-stack-scan-thresh valgrind-stacksize vgdb \
    vgdb-poll vgdb-prefix vgdb-shadow-registers wait-for-gdb workaround-gcc296-bugs \
    xtree-compress-strings xtree-leak-file xtree-memory-file";

/// Options that would change what is reported, each with the value that is how leakshim behaves.
const FIXED_OPTIONS: &[(&str, &str)] = &[
    ("demangle", "yes"),
    ("exit-on-first-error", "no"),
    ("fullpath-after", "/"),
    ("leak-check-heuristics", "all"),
    ("merge-recursive-frames", "0"),
    ("read-inline-info", "yes"),
    ("run-cxx-freeres", "yes"),
    ("run-libc-freeres", "yes"),
    ("show-below-main", "no"),
    ("time-stamp", "no"),
    ("vgdb-error", "999999999"),
    ("vgdb-stop-at", "none"),
    ("xtree-leak", "no"),
    ("xtree-memory", "none"),
];

/// The options that `run` has too, at their defaults.
#[derive(clap::Parser)]
struct Shared {
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    analysis_options: AnalysisOptions,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Request {
    Run,
    Help,
    Version,
}

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
pub enum TrackFds {
    No,
    Yes,
    All,
    /// Only wrong uses of descriptors, which leakshim does not look for.
    Bad,
}

pub struct Options {
    pub request: Request,
    pub output: OutputOptions,
    pub analysis_options: AnalysisOptions,
    pub tracing: Tracing,
    pub log: Destination,
    pub xml: Option<Destination>,
    pub user_comment: Option<String>,
    pub error_exitcode: u8,
    pub track_fds: TrackFds,
    show_mismatched_frees: bool,
    /// Those that were accepted, but ask for something that leakshim does not do.
    pub ignored_options: Vec<String>,
    tool: String,
    wants_xml: bool,
    verbosity: i32,
    suppression_files: Vec<PathBuf>,
}

impl Options {
    pub fn parse(words: &[OptionWord]) -> Result<Self> {
        let Shared {
            output,
            mut analysis_options,
        } = Shared::try_parse_from(["valgrind"])?;
        analysis_options.policy.leak_check = LeakCheck::Summary;
        let mut options = Self {
            request: Request::Run,
            output,
            analysis_options,
            tracing: Tracing::default(),
            log: Destination::Descriptor(libc::STDERR_FILENO),
            xml: None,
            user_comment: None,
            error_exitcode: 0,
            track_fds: TrackFds::No,
            show_mismatched_frees: true,
            ignored_options: Vec::new(),
            tool: "memcheck".to_owned(),
            wants_xml: false,
            verbosity: 0,
            suppression_files: Vec::new(),
        };
        // Another tool's options are unknown here, but the tool is the thing to complain of.
        let mut first_error = Ok(());
        for word in words {
            let taken = options
                .take(&word.text)
                .with_context(|| match &word.origin {
                    Some(origin) => format!("{} (in {origin})", word.text.display()),
                    None => word.text.display().to_string(),
                });
            first_error = first_error.and(taken);
        }
        ensure!(
            options.tool == "memcheck",
            "failed to start tool '{}': this is leakshim, which stands in for memcheck's leak \
             check only",
            options.tool
        );
        first_error?;
        options.finish()
    }

    pub fn drop_unwanted_errors(&self, report: &mut Report) {
        let errors = &mut report.errors;
        errors.retain(|error| self.show_mismatched_frees || !error.fault.is_mismatch());
    }

    fn finish(mut self) -> Result<Self> {
        if self.request != Request::Run {
            return Ok(self);
        }
        let policy = &mut self.analysis_options.policy;
        policy.counts_each_descriptor = matches!(self.track_fds, TrackFds::Yes | TrackFds::All);
        if self.track_fds == TrackFds::Bad {
            self.ignored_options.push("--track-fds=bad".into());
        }
        if self.wants_xml {
            ensure!(
                self.xml.is_some(),
                "--xml=yes needs --xml-file, --xml-fd or --xml-socket"
            );
            policy.leak_check = LeakCheck::Full;
        } else {
            self.xml = None;
        }
        self.output.render.quiet = self.verbosity < 0;
        self.output.render.show_error_list |= self.verbosity > 0;
        for path in &self.suppression_files {
            let file = SuppressionFile::load(path).map_err(|error| match error.line {
                Some(line) => anyhow!(
                    "FATAL: in suppressions file \"{}\" near line {line}: {}",
                    error.file,
                    error.cause
                ),
                None => anyhow!(
                    "FATAL: can't open suppressions file \"{}\": {}",
                    error.file,
                    error.cause
                ),
            });
            policy.suppressions.files.push(file?);
        }
        Ok(self)
    }

    fn take(&mut self, word: &OsStr) -> Result<()> {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
        let value = halves.next().map(OsStr::from_bytes);
        let name = match name
            .strip_prefix("--")
            .and_then(|long| long.split_once(':'))
        {
            Some(("memcheck" | "leakshim", name)) => format!("--{name}"),
            Some(_) => return Ok(()),
            None => name.into_owned(),
        };
        match (name.as_str(), value) {
            ("-h" | "--help" | "--help-debug" | "--help-dyn-options", None) => {
                self.request = Request::Help
            }
            ("--version", None) => self.request = Request::Version,
            ("-q" | "--quiet", None) => self.verbosity -= 1,
            ("-v" | "--verbose", None) => self.verbosity += 1,
            ("-s", None) => self.output.render.show_error_list = true,
            ("-d", None) => {}
            (name, Some(value)) if name.starts_with("--") => self.set(&name[2..], value)?,
            _ => bail!("Unknown option, or one that needs =VALUE"),
        }
        Ok(())
    }

    fn set(&mut self, name: &str, raw: &OsStr) -> Result<()> {
        let value = &*raw.to_string_lossy();
        let policy = &mut self.analysis_options.policy;
        let list = || value.split(',').map(str::to_owned).collect();
        match name {
            "tool" => self.tool = value.to_owned(),
            "leak-check" => policy.leak_check = choice(value)?,
            "leak-resolution" => policy.leak_resolution = choice(value)?,
            "num-callers" => {
                let number = value
                    .parse()
                    .ok()
                    .filter(|number| (1..=500).contains(number));
                policy.num_callers = number.context("expected a number from 1 to 500")?;
            }
            "show-leak-kinds" => policy.show_leak_kinds = Some(kinds(value)?),
            "errors-for-leak-kinds" => policy.errors_for_leak_kinds = kinds(value)?,
            "show-reachable" => {
                policy.show_leak_kinds = Some(match switch(value)? {
                    true => Kinds::ALL,
                    false => with(policy.show_leak_kinds, Kind::Reachable, false),
                });
            }
            "show-possibly-lost" => {
                let shown = with(policy.show_leak_kinds, Kind::Possible, switch(value)?);
                policy.show_leak_kinds = Some(shown);
            }
            "show-mismatched-frees" => self.show_mismatched_frees = switch(value)?,
            "show-error-list" => {
                self.output.render.show_error_list = value == "all" || switch(value)?
            }
            "error-exitcode" => {
                let number: i32 = value.parse().ok().context("expected a number")?;
                self.error_exitcode = number as u8;
            }
            "error-markers" => {
                let (begin, end) = value.split_once(',').unwrap_or((value, ""));
                policy.error_markers = [begin, end].map(str::to_owned);
            }
            "suppressions" => self.suppression_files.push(raw.into()),
            "gen-suppressions" => policy.suppressions.gen_suppressions = choice::<Generate>(value)?,
            "extra-debuginfo-path" => self.analysis_options.search.debug_dirs = vec![raw.into()],
            "track-fds" => self.track_fds = choice(value)?,
            "trace-children" => self.tracing.follows_exec = switch(value)?,
            "trace-children-skip" => self.tracing.skipped_programs = list(),
            "trace-children-skip-by-arg" => self.tracing.skipped_arguments = list(),
            "child-silent-after-fork" => self.tracing.forks_are_silent = switch(value)?,
            "log-fd" => self.log = Destination::descriptor(value)?,
            "log-file" => self.log = Destination::file(raw)?,
            "log-socket" => self.log = Destination::socket(value)?,
            "xml" => self.wants_xml = switch(value)?,
            "xml-fd" => self.xml = Some(Destination::descriptor(value)?),
            "xml-file" => self.xml = Some(Destination::file(raw)?),
            "xml-socket" => self.xml = Some(Destination::socket(value)?),
            "xml-protocol" => self.output.render.xml_protocol = choice(value)?,
            "xml-user-comment" => self.user_comment = Some(value.to_owned()),
            _ if name.starts_with("vex-")
                || IRRELEVANT_OPTIONS.split(' ').any(|known| known == name) => {}
            _ => {
                let fixed = FIXED_OPTIONS.iter().find(|(known, _)| *known == name);
                let (_, behaviour) = fixed.context("Unknown option")?;
                let prefix = format!("--{name}=");
                self.ignored_options
                    .retain(|earlier| !earlier.starts_with(&prefix));
                self.ignored_options
                    .extend((value != *behaviour).then(|| prefix + value));
            }
        }
        Ok(())
    }
}

fn switch(value: &str) -> Result<bool> {
    ensure!(matches!(value, "yes" | "no"), "expected yes or no");
    Ok(value == "yes")
}

fn choice<T: ValueEnum>(value: &str) -> Result<T> {
    T::from_str(value, false).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        anyhow!("expected one of {}", names.join(", "))
    })
}

fn kinds(value: &str) -> Result<Kinds> {
    value.parse().map_err(anyhow::Error::msg)
}

/// The shown kinds, with one of them added or taken away.
fn with(shown: Option<Kinds>, changed: Kind, is_shown: bool) -> Kinds {
    let shown = shown.unwrap_or(Kinds::DEFAULT);
    let stays = |&kind: &Kind| {
        if kind == changed {
            is_shown
        } else {
            shown.contains(kind)
        }
    };
    Kinds::of(&KINDS.into_iter().filter(stays).collect::<Vec<_>>())
}
