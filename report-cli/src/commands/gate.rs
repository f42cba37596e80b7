//! `report-cli gate`

use crate::escape::complain;
use crate::gate::{Baseline, Comments, Outcome, Rules, Standing, Verdict};
use crate::launch::{ShimSettings, Watched};
use crate::pipeline::{Analysis, AnalysisOptions};
use crate::render::verdict::{junit, sarif, text};
use crate::render::{self, Format, OutputOptions, Presentation, Stream, WriteVerdict};
use crate::report::{LeakCheck, Space};
use crate::{load, signal_name};
use anyhow::{Result, anyhow, ensure};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;
use std::{env, fs};

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "report-cli gate [OPTIONS] DUMP...\n       report-cli gate [OPTIONS] -- CMD...",
    after_help = "Exit status: 0 clean, 1 findings or CMD failed, 2 could not check",
    mut_arg("errors_for_leak_kinds", |kinds| kinds.default_value("definite,indirect").help("Kinds that fail")),
    mut_arg("show_leak_kinds", |kinds| kinds.default_value("none").help("Other kinds to show")),
    // The standard library's frames alone can fill Valgrind's twelve.
    mut_arg("num_callers", |count| count.default_value("50")),
    mut_arg("leak_check", |mode| mode.hide(true)),
    mut_arg("show_error_list", |switch| switch.help("List the used and unused suppressions")),
)]
pub struct Arguments {
    /// Dumps, or folders of them
    #[arg(
        value_name = "DUMP",
        required_unless_present = "command",
        conflicts_with = "command"
    )]
    dumps: Vec<PathBuf>,
    /// A command to run, of which every process is judged
    #[arg(value_name = "CMD", last = true)]
    command: Vec<OsString>,
    /// Fail only on leaks and errors that are not in FILE, or are larger than there
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record today's leaks and errors in FILE
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    /// Judge by the baseline in FILE and, if the run passes, rewrite it in the newest format
    #[arg(long, value_name = "FILE", conflicts_with_all = ["baseline", "write_baseline"])]
    upgrade_baseline: Option<PathBuf>,
    /// Also write the verdict to FILE as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Also write the verdict to FILE as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print no annotations in GitHub Actions
    #[arg(long)]
    no_annotations: bool,
    /// How long to wait for descendants that outlive CMD
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    wait: Duration,
    /// Where processes leave their marks; for several hosts, a shared disk [default: $TMPDIR]
    #[arg(long, value_name = "DIR")]
    marks_in: Option<PathBuf>,
    /// Taken for `run`'s sake. The gate's statuses are fixed
    #[arg(long, value_name = "N", hide = true)]
    error_exitcode: Option<u8>,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    settings: ShimSettings,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    analysis_options: AnalysisOptions,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().map(Duration::try_from_secs_f64);
    duration
        .ok()
        .and_then(Result::ok)
        .ok_or("must be a number of seconds")
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    // Turning the error into text drops its type. Otherwise a missing CMD would give the shell's
    // 127, and the gate promises 2.
    let outcome = gate(arguments).map_err(|error| anyhow!("{error:#}"))?;
    Ok((outcome as u8).into())
}

fn gate(arguments: &Arguments) -> Result<Outcome> {
    let mut analysis_options = arguments.analysis_options.clone();
    // Two errors that differ only in the user's frames must stay apart. Otherwise a baseline entry
    // or a suppression for one would hide the other.
    analysis_options.policy.splits_errors_by_own_frames = true;
    let analysis_options = &analysis_options;
    ensure!(
        analysis_options.policy.leak_check == LeakCheck::Full,
        "the gate needs --leak-check=full; to pass all leaks use --errors-for-leak-kinds=none"
    );
    let baseline = arguments
        .baseline
        .as_ref()
        .or(arguments.upgrade_baseline.as_ref());
    let baseline = baseline.map(|path| Baseline::read(path)).transpose()?;
    if let Some(path) = &arguments.write_baseline {
        Baseline::validate_destination(path)?;
    }
    if arguments.command.is_empty() {
        let analysis =
            Analysis::from_dumps(&load::expand_folders(&arguments.dumps)?, analysis_options);
        return judge(arguments, analysis, baseline, None);
    }
    let settings = arguments.settings.clone();
    let settings = settings.deep_enough_for(analysis_options.policy.num_callers);
    let settings = settings.with_growth_if(arguments.rules.fail_on_growth.is_some());
    let settings = settings.with_descriptors_if(analysis_options.policy.judges(Space::Descriptors));
    let mut run = Watched::run(&arguments.command, settings, arguments.marks_in.as_deref())?;
    run.settle(arguments.wait, |process| {
        arguments.rules.allows(process) || arguments.rules.ignores(process)
    })?;
    let analysis = run.analysis(analysis_options);
    judge(arguments, analysis, baseline, Some(run.status()))
}

fn failure(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(code @ 1..), _) => Some(format!("The command failed with status {code}.")),
        (_, Some(signal)) => Some(format!(
            "The command died of {}.",
            signal_name::describe(signal)
        )),
        _ => None,
    }
}

fn judge(
    arguments: &Arguments,
    mut analysis: Analysis,
    baseline: Option<(Baseline, Comments)>,
    status: Option<ExitStatus>,
) -> Result<Outcome> {
    analysis.drop_superseded();
    arguments.rules.drop_ignored(&mut analysis);
    let (reports, unchecked) = (
        Vec::from_iter(&analysis.reports),
        Vec::from_iter(&analysis.unchecked),
    );
    let (baseline, comments) = baseline.unzip();
    let against = |baseline: Option<&Baseline>| {
        let mut verdict = Verdict::new(&reports, &unchecked, &analysis, &arguments.rules, baseline);
        verdict.failures.extend(status.and_then(failure));
        verdict
    };
    let mut verdict = against(baseline.as_ref());
    let save = |baseline: &Baseline, path: &PathBuf, comments: Comments| {
        baseline.write(path, &comments)?;
        if !arguments.output.render.quiet {
            let (path, entries) = (path.display(), baseline.0.len());
            let noun = if entries == 1 { "entry" } else { "entries" };
            complain(format_args!("wrote {path}, with {entries} {noun}"));
        }
        anyhow::Ok(())
    };
    if let Some(path) = &arguments.write_baseline {
        if verdict.outcome() == Outcome::Unchecked || status.is_some_and(|it| !it.success()) {
            let refusal = "was not written, since the run failed or was not wholly checked.";
            verdict
                .obstacles
                .push(format!("{} {refusal}", path.display()));
        } else {
            let today = verdict.today();
            save(&today, path, Comments::default())?;
            if baseline.is_none() {
                drop(verdict);
                verdict = against(Some(&today));
            }
        }
    }
    if let Some((path, comments)) = arguments.upgrade_baseline.as_ref().zip(comments) {
        // Otherwise the upgrade would record a new leak as a known one.
        if verdict.outcome() == Outcome::Passed
            && verdict.with(Standing::WithinBudget).next().is_none()
        {
            save(&verdict.today(), path, comments.moved_to(&verdict.judged))?;
        } else {
            let refusal = "was not upgraded, since the run does not pass by it alone.";
            verdict
                .failures
                .push(format!("{} {refusal}", path.display()));
        }
    }
    show(arguments, &verdict, &analysis)?;
    Ok(verdict.outcome())
}

fn show(arguments: &Arguments, verdict: &Verdict<'_>, analysis: &Analysis) -> Result<()> {
    let (options, format) = (&arguments.output, arguments.output.format);
    let shown = Presentation::new(verdict, &analysis.policy, &options.render);
    let pid = analysis.started_pid.unwrap_or_else(std::process::id);
    let log_file = options.log_file.as_ref().map(|file| file.path(pid));
    let is_text = matches!(format, Format::Text | Format::Brief);
    let is_stdout_taken = !is_text && log_file.is_none();
    let mut results = Vec::new();
    // With %p in its name, each process gets a page of its own, which cannot hold the verdict.
    let has_many_pages =
        format == Format::Html && options.log_file.as_ref().is_some_and(|it| it.has_pid());
    if let Some(write) = format.verdict_writer().filter(|_| !has_many_pages) {
        for warning in analysis.warnings() {
            complain(format_args!("warning: {warning}"));
        }
        results.extend(
            log_file
                .iter()
                .map(|path| render::save_verdict(&shown, write, path)),
        );
        results
            .extend(is_stdout_taken.then(|| render::print_verdict(&shown, write, Stream::Stdout)));
    } else {
        results.push(render::emit(analysis, options, Stream::Stdout));
    }
    for (write, path) in [
        (sarif::write as WriteVerdict, &arguments.sarif),
        (junit::write, &arguments.junit),
    ] {
        if let Some(path) = path {
            // If the folder cannot be made, the save below reports it.
            let _ = path.parent().map(fs::create_dir_all);
            results.push(render::save_verdict(&shown, write, path));
        }
    }
    // The text verdict is printed beside any other format, so that the CI log says why the build
    // failed. With a command it goes to stderr, since stdout is the command's.
    let spare = if is_stdout_taken {
        Stream::Stderr
    } else {
        Stream::Stdout
    };
    let has_command = !arguments.command.is_empty();
    if !is_text || log_file.is_none() || results.iter().any(Result::is_err) {
        let stream = if has_command { Stream::Stderr } else { spare };
        results.push(render::print_verdict(&shown, text::write, stream));
    }
    if !arguments.no_annotations && env::var_os("GITHUB_ACTIONS").is_some_and(|it| it == "true") {
        results.push(render::print_annotations(&shown, spare));
    }
    results.into_iter().collect()
}
