//! `leakshim.toml`: a project's options.
//!
//! Its keys become words of the command line, which clap then parses as usual. So an option can be
//! set in the file as soon as a command defines it, and means the same there.

mod file;
mod keys;
mod value;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use file::ConfigFile;
use keys::{COMMANDS, Setting};
use std::ffi::OsString;
use std::path::PathBuf;

const HEADING: &str = "Project options";

/// Adds `--config` and `--no-config` to the commands that read the file.
pub fn with_options(cli: Command) -> Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(value_parser!(PathBuf))
        .help("Read options from FILE [default: leakshim.toml, from the current directory up]");
    let no_config = Arg::new("no-config")
        .long("no-config")
        .action(ArgAction::SetTrue)
        .overrides_with("config")
        .help("Read no such file; --no-KEY, such as --no-baseline, leaves out one of its keys");
    let options = [config, no_config].map(|option| option.help_heading(HEADING));
    cli.mut_subcommands(|command| match COMMANDS.contains(&command.get_name()) {
        true => command.args(&options),
        false => command,
    })
}

/// Parses `words` together with the project's options. Like clap, this exits after `--help` or a
/// mistake on the command line. A mistake in the file is returned.
pub fn parse(cli: Command, mut words: Vec<OsString>) -> Result<ArgMatches> {
    let cli = cli.mut_subcommands(with_negations);
    let from_file = words_from_file(&cli, &words)?;
    let after_command = words.len().min(2);
    words.splice(after_command..after_command, from_file);
    Ok(cli.get_matches_from(words))
}

/// The option that leaves out a key: `no-quiet` for `quiet`, and `annotations` for `no-annotations`.
fn negation(option: &Arg) -> String {
    let name = keys::name(option);
    name.strip_prefix("no-")
        .map_or_else(|| format!("no-{name}"), str::to_owned)
}

fn with_negations(command: Command) -> Command {
    if !COMMANDS.contains(&command.get_name()) {
        return command;
    }
    let negations = keys::settable(&command).map(|option| {
        let switch = Arg::new(negation(option)).long(negation(option));
        let switch = switch.action(ArgAction::SetTrue).hide(true);
        match value::accumulates(option) {
            // `--no-suppressions --suppressions=FILE` replaces the file's list, so both must count.
            true => switch,
            false => switch.overrides_with(option.get_id()),
        }
    });
    let negations = Vec::from_iter(negations);
    command.args(negations)
}

/// Finds which options are on the command line, without interpreting their values: a value's parser
/// may read a pipe, as for `--suppressions=<(...)`, and that works only once. `None` for `--help`.
fn skim(cli: &Command, words: &[OsString]) -> Option<ArgMatches> {
    let raw = |option: Arg| match option.get_action().takes_values() {
        true => option.value_parser(value_parser!(OsString)),
        false => option,
    };
    let cli = cli.clone().mut_subcommands(|command| command.mut_args(raw));
    // The file may supply an option that another requires.
    cli.ignore_errors(true).try_get_matches_from(words).ok()
}

fn words_from_file(cli: &Command, words: &[OsString]) -> Result<Vec<OsString>> {
    let skimmed = skim(cli, words);
    let chosen = skimmed.as_ref().and_then(ArgMatches::subcommand);
    let Some((name, given)) = chosen.filter(|(name, _)| COMMANDS.contains(name)) else {
        return Ok(Vec::new());
    };
    let file = match given.get_one::<OsString>("config") {
        Some(path) => Some(ConfigFile::read(path.into())?),
        None if is_given(given, "no-config") => None,
        None => ConfigFile::find()?,
    };
    let Some(file) = file else {
        return Ok(Vec::new());
    };
    let mut cli = cli.clone();
    cli.build();
    let command = cli.find_subcommand(name).expect("clap has matched it");
    let mut words = Vec::new();
    for setting in keys::settings(&file, &cli, name)? {
        if !is_overridden(&setting, command, given) {
            let spelled = setting.value.words(setting.option, file.folder());
            words.extend(spelled.map_err(|cause| file.mistake(setting.offset, cause))?);
        }
    }
    Ok(words)
}

fn is_given(given: &ArgMatches, id: &str) -> bool {
    given.value_source(id) == Some(ValueSource::CommandLine)
}

/// Whether the command line or the environment has the last word on this setting.
fn is_overridden(setting: &Setting<'_>, command: &Command, given: &ArgMatches) -> bool {
    let option = setting.option;
    let id = option.get_id().as_str();
    let conflicts = |a, b| command.get_arg_conflicts_with(a).contains(&b);
    let displaces = |other: &Arg| {
        other == option && !value::accumulates(option)
            || keys::name(other) == negation(option)
            // The first baseline could not be written if the file's had to exist, and each later
            // one would be judged against the one that it replaces.
            || (keys::name(other), keys::name(option)) == ("write-baseline", "baseline")
    };
    // A setting of the shim has its variable's name as its id.
    let is_in_environment =
        id.starts_with("LEAKSHIM_") && std::env::var_os(id).is_some_and(|value| !value.is_empty());
    let others = command.get_arguments();
    let mut others = others.filter(|other| is_given(given, other.get_id().as_str()));
    is_in_environment
        || others
            .any(|other| displaces(other) || conflicts(option, other) || conflicts(other, option))
}
