//! Colours the text report on its way to a terminal. Lines are known by their wording, so no
//! section needs to know of colour; text from a program cannot start a line, and so cannot pose as one.

use super::Stream;
use std::env;
use std::io::{self, IsTerminal, Write};

const BOLD: &str = "1";
const FAINT: &str = "2";
const RED: &str = "1;31";
const GREEN: &str = "1;32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

const ALARMS: [&str; 9] = [
    "Mismatched free",
    "Invalid device free",
    "Device buffer ",
    "CHECK INCOMPLETE",
    "NOT CHECKED",
    "leakshim: NOT CHECKED",
    "leakshim: COULD NOT CHECK",
    "leakshim: FAILED",
    "Process terminating",
];
const VERDICTS: [(&str, &str); 3] = [
    ("definitely lost", RED),
    ("indirectly lost", YELLOW),
    ("possibly lost", YELLOW),
];

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Colour {
    Auto,
    Always,
    Never,
}

impl Colour {
    /// `stream` is `None` for a file.
    pub fn is_wanted(self, stream: Option<Stream>) -> bool {
        let is_terminal = match stream {
            Some(Stream::Stdout) => io::stdout().is_terminal(),
            Some(Stream::Stderr) => io::stderr().is_terminal(),
            None => false,
        };
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|name| name == "dumb");
        self == Self::Always || (self == Self::Auto && is_terminal && !is_refused)
    }
}

/// Runs `write`, and colours its lines if that is wanted.
pub fn paint(
    out: &mut dyn Write,
    is_wanted: bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if !is_wanted {
        return write(out);
    }
    let mut plain = Vec::new();
    write(&mut plain)?;
    let mut out = io::BufWriter::new(out);
    for line in String::from_utf8_lossy(&plain).lines() {
        for (style, text) in pieces(line) {
            match style {
                Some(style) if !text.is_empty() => write!(out, "\x1b[{style}m{text}\x1b[0m")?,
                _ => out.write_all(text.as_bytes())?,
            }
        }
        writeln!(out)?;
    }
    out.flush()
}

fn pieces(line: &str) -> Vec<(Option<&'static str>, &str)> {
    let after_pid = line
        .strip_prefix("==")
        .and_then(|rest| rest.split_once("== "));
    let text = after_pid.map_or(line, |(_, text)| text);
    let pid = (Some(FAINT), &line[..line.len() - text.len()]);
    let words = text.trim_start();
    if (words.starts_with("at 0x") || words.starts_with("by 0x"))
        && let Some(colon) = text.find(": ")
    {
        let (address, frame) = text.split_at(colon + 1);
        let (function, place) = frame.split_at(frame.rfind(" (").unwrap_or(frame.len()));
        let place_style = if place.starts_with(" (in ") {
            FAINT
        } else {
            CYAN
        };
        return vec![
            pid,
            (Some(FAINT), address),
            (None, function),
            (Some(place_style), place),
        ];
    }
    // The gate's findings begin as a compiler's do.
    if after_pid.is_none()
        && let Some((place, _)) = line.split_once(": error: ")
    {
        let (label, message) = line[place.len()..].split_at(": error:".len());
        return vec![(Some(BOLD), place), (Some(RED), label), (None, message)];
    }
    vec![pid, (style(words), text)]
}

fn style(words: &str) -> Option<&'static str> {
    let is_title = |title: &str| {
        title
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b' ')
    };
    let is_headline = words.starts_with(|first: char| first.is_ascii_digit());
    let has_verdict = |(verdict, _): &&(&str, &str)| match words.strip_prefix(verdict) {
        Some(total) => !total.starts_with(": 0 bytes in 0 ") && total != ": 0 handles",
        None => is_headline && words.contains(verdict),
    };
    match words.split_once(" SUMMARY:") {
        Some(("ERROR", count)) if count.starts_with(" 0 ") => Some(GREEN),
        Some(("ERROR", _)) => Some(RED),
        Some((title, _)) if is_title(title) => Some(BOLD),
        _ if words.starts_with("leakshim: PASSED") => Some(GREEN),
        _ if ALARMS.iter().any(|alarm| words.starts_with(alarm)) => Some(RED),
        _ => VERDICTS.iter().find(has_verdict).map(|&(_, style)| style),
    }
}
