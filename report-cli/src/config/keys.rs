//! Matches the file's keys and tables with the commands' options.

use super::file::{ConfigFile, quoted};
use super::value::{self, Value};
use anyhow::Result;
use clap::{Arg, Command};
use std::collections::HashMap;
use toml::de::{DeTable, DeValue};

/// The commands that read the file. Each may have a table in it.
pub const COMMANDS: [&str; 4] = ["run", "gate", "summarize", "diff"];

/// In the file, the first two would rewrite the baseline on every run, and so excuse every leak.
const COMMAND_LINE_ONLY: [&str; 5] = [
    "write-baseline",
    "upgrade-baseline",
    "config",
    "no-config",
    "help",
];

pub struct Setting<'a> {
    pub option: &'a Arg,
    pub value: Value,
    /// Where the key is in the file.
    pub offset: usize,
}

pub fn name(option: &Arg) -> &str {
    option.get_long().unwrap_or_default()
}

/// A hidden option is one that the command has no use for, so a key meant for the other commands,
/// such as `leak-check`, does not reach it.
pub fn settable(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|option| {
        !option.is_positional()
            && !option.is_hide_set()
            && !COMMAND_LINE_ONLY.contains(&name(option))
    })
}

fn find<'a>(cli: &'a Command, command: &str, key: &str) -> Option<&'a Arg> {
    settable(cli.find_subcommand(command)?).find(|option| {
        name(option) == key || option.get_all_aliases().is_some_and(|it| it.contains(&key))
    })
}

fn normalized(key: &str) -> String {
    key.trim_start_matches('-').replace('_', "-").to_lowercase()
}

/// The settings for the command `chosen`. The names and types of the other commands' keys are
/// checked too, so that a mistake shows before it reaches CI.
pub fn settings<'a>(file: &ConfigFile, cli: &'a Command, chosen: &str) -> Result<Vec<Setting<'a>>> {
    let (tables, top): (DeTable<'_>, DeTable<'_>) = file
        .table()?
        .into_iter()
        .partition(|(_, value)| value.get_ref().is_table());
    let mut settings = read_table(file, &top, cli, &COMMANDS, chosen)?;
    for (key, table) in &tables {
        let command = normalized(key.get_ref());
        let (true, DeValue::Table(table)) = (COMMANDS.contains(&&*command), table.get_ref()) else {
            let cause = format!(
                "unknown table {}; the tables are [{}], and other keys go above them",
                quoted(key.get_ref()),
                COMMANDS.join("], [")
            );
            return Err(file.mistake(key.span().start, cause));
        };
        for setting in read_table(file, table, cli, &[&command], chosen)? {
            if !value::accumulates(setting.option) {
                settings.retain(|earlier| earlier.option != setting.option);
            }
            settings.push(setting);
        }
    }
    Ok(settings)
}

/// Checks keys that apply to `commands`, and returns those of `chosen`.
fn read_table<'a>(
    file: &ConfigFile,
    table: &DeTable<'_>,
    cli: &'a Command,
    commands: &[&str],
    chosen: &str,
) -> Result<Vec<Setting<'a>>> {
    let (mut settings, mut seen) = (Vec::new(), HashMap::new());
    for (written, value) in table {
        let (key, offset) = (normalized(written.get_ref()), written.span().start);
        let options = commands.iter().filter_map(|it| find(cli, it, &key));
        let own = find(cli, chosen, &key).filter(|_| commands.contains(&chosen));
        let Some(option) = own.into_iter().chain(options).next() else {
            return Err(file.mistake(offset, why_unknown(written.get_ref(), cli, commands)));
        };
        // TOML refuses a repeated key, but not the same key in another spelling.
        if let Some(first) = seen.insert(name(option), offset) {
            let line = file.line_number(first);
            return Err(file.mistake(offset, format!("`{key}` is already set on line {line}")));
        }
        let value = Value::new(value.get_ref(), option)
            .map_err(|wanted| file.mistake(offset, format!("`{key}` must be {wanted}")))?;
        settings.extend(own.map(|option| Setting {
            option,
            value,
            offset,
        }));
    }
    Ok(settings)
}

fn why_unknown(written: &str, cli: &Command, commands: &[&str]) -> String {
    let key = normalized(written);
    if COMMAND_LINE_ONLY.contains(&&*key) {
        return format!("`{key}` would apply to every run; give --{key} on the command line");
    }
    if COMMANDS.contains(&&*key) {
        return format!("`{key}` must be a table, written [{key}]");
    }
    let owners = COMMANDS.into_iter();
    let owners = Vec::from_iter(owners.filter(|it| find(cli, it, &key).is_some()));
    if !owners.is_empty() {
        let (owners, table) = (owners.join(", "), commands.join(", "));
        return format!(
            "`{key}` is an option of {owners}, not of {table}; move it above [{table}]"
        );
    }
    let options = commands.iter().filter_map(|it| cli.find_subcommand(it));
    let nearest = options
        .flat_map(settable)
        .map(|option| (strsim::jaro(&key, name(option)), name(option)))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        // The threshold is that of clap's own suggestions.
        Some((similarity, name)) if similarity > 0.7 => format!("did you mean `{name}`?"),
        _ => "the keys are the long options that --help lists".to_owned(),
    };
    format!("unknown key {}; {advice}", quoted(written))
}
