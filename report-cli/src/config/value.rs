//! Turns a TOML value into words of the command line. What an option takes is read from its
//! definition: its action, and the name of its value, such as `FILE` or `KINDS`.

use super::file::quoted;
use crate::launch::template_under;
use crate::os::file::open_regular;
use clap::{Arg, ArgAction, Command};
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use toml::de::DeValue;

/// The options whose file must exist.
const INPUTS: [&str; 2] = ["baseline", "suppressions"];
/// The options in whose path `%p` and `%q{VAR}` are expanded.
const TEMPLATES: [&str; 2] = ["out", "log-file"];

pub enum Value {
    Switch(bool),
    /// The option is given once with each.
    Texts(Vec<String>),
}

fn value_name(option: &Arg) -> &str {
    let first = option.get_value_names().and_then(<[_]>::first);
    first.map_or("", |name| name.as_str())
}

fn is_path(option: &Arg) -> bool {
    ["FILE", "DIR"].contains(&value_name(option))
}

fn is_comma_separated(option: &Arg) -> bool {
    ["KINDS", "LIST"].contains(&value_name(option)) || option.get_value_delimiter().is_some()
}

/// Whether each use of the option adds to the earlier ones, as with `--suppressions`.
pub fn accumulates(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append) && !is_comma_separated(option)
}

impl Value {
    /// The error says which types the option takes, and which it was given.
    pub fn new(value: &DeValue<'_>, option: &Arg) -> Result<Self, String> {
        let count = option.get_num_args().unwrap_or_default();
        let (stands_alone, takes_text) = (count.min_values() == 0, count.takes_values());
        let takes_list = accumulates(option) || is_comma_separated(option);
        let takes_number = takes_text && !takes_list && !is_path(option);
        let wrong = |found: &str| {
            let wanted = match () {
                () if !takes_text => "true or false",
                () if takes_list => "a string or a list of strings",
                () if stands_alone => "true, false or a string",
                () if takes_number => "a string or a number",
                () => "a string",
            };
            format!("{wanted}, not {found}")
        };
        let one = |text: &str| Ok(Self::Texts(vec![text.to_owned()]));
        match value {
            DeValue::Boolean(is_on) if stands_alone => Ok(Self::Switch(*is_on)),
            DeValue::String(text) if takes_text => one(text),
            DeValue::Float(number) if takes_number => one(number.as_str()),
            DeValue::Integer(number) if takes_number => {
                let parsed = i128::from_str_radix(number.as_str(), number.radix());
                one(&parsed.map_err(|_| "a smaller number")?.to_string())
            }
            DeValue::Array(items) if takes_list => {
                let texts = items.iter().map(|item| match item.get_ref() {
                    DeValue::String(text) => Ok(text.to_string()),
                    other => Err(wrong(&format!("a list with {}", type_name(other)))),
                });
                let texts = texts.collect::<Result<Vec<_>, _>>()?;
                match texts.is_empty() {
                    true if value_name(option) == "KINDS" => one("none"),
                    false if is_comma_separated(option) => one(&texts.join(",")),
                    _ => Ok(Self::Texts(texts)),
                }
            }
            other => Err(wrong(type_name(other))),
        }
    }

    /// The error is the cause for which the option refuses the value.
    pub fn words(&self, option: &Arg, folder: &Path) -> Result<Vec<OsString>, String> {
        let key = option.get_long().unwrap_or_default();
        let word = |text: &String| {
            let value = match is_path(option) {
                true => path(text, key, folder)?.into(),
                false => OsString::from(text),
            };
            let mut word = OsString::from(format!("--{key}="));
            word.push(value);
            validate(&word, option).map(|()| word)
        };
        let explained = |text| {
            word(text).map_err(|cause| format!("bad value {} for `{key}`: {cause}", quoted(text)))
        };
        match self {
            Self::Switch(is_on) => Ok(Vec::from_iter(is_on.then(|| format!("--{key}").into()))),
            Self::Texts(texts) => texts.iter().map(explained).collect(),
        }
    }
}

fn type_name(value: &DeValue<'_>) -> &'static str {
    match value {
        DeValue::String(_) => "a string",
        DeValue::Integer(_) | DeValue::Float(_) => "a number",
        DeValue::Boolean(_) => "a boolean",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

fn path(text: &str, key: &str, folder: &Path) -> Result<PathBuf, String> {
    if text.is_empty() || text.contains('\0') {
        return Err("not a path".to_owned());
    }
    let home = std::env::home_dir();
    let (folder, text) = home
        .as_deref()
        .zip(text.strip_prefix("~/"))
        .unwrap_or((folder, text));
    if TEMPLATES.contains(&key) {
        return Ok(template(text, folder));
    }
    let path = folder.join(text);
    if INPUTS.contains(&key) {
        open_regular(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(path)
}

fn template(text: &str, folder: &Path) -> PathBuf {
    let variable = text.strip_prefix("%q{").and_then(|it| it.split_once('}'));
    let start = variable.and_then(|(name, _)| std::env::var_os(name));
    if start.is_some_and(|start| Path::new(&start).is_absolute()) {
        return text.into();
    }
    template_under(folder, text.as_ref()).into()
}

/// Has the option's own parser read the word by itself, so that a refusal can be given a line.
fn validate(word: &OsStr, option: &Arg) -> Result<(), String> {
    let alone = Arg::new("value")
        .long(option.get_long().unwrap_or_default().to_owned())
        .value_parser(option.get_value_parser().clone())
        .value_delimiter(option.get_value_delimiter())
        .ignore_case(option.is_ignore_case_set());
    let command = Command::new("").no_binary_name(true).arg(alone);
    let Err(error) = command.try_get_matches_from([word]) else {
        return Ok(());
    };
    let possible = option.get_possible_values();
    let shown = possible.iter().filter(|value| !value.is_hide_set());
    let names = Vec::from_iter(shown.map(|value| value.get_name()));
    Err(match error.source() {
        _ if !names.is_empty() => format!("must be one of {}", names.join(", ")),
        Some(cause) => cause.to_string(),
        None => error.kind().to_string(),
    })
}
