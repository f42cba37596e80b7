//! Parses a dump, or says what is wrong with it.

use super::file::{names_the_format, read_text};
use super::validate;
use crate::encoding;
use anyhow::{Context, Result, anyhow, bail, ensure};
use leakshim_schema::{Dump, FORMAT_KEY, FORMAT_VERSION, settings};
use serde::Deserialize;
use std::path::Path;

/// The deepest nesting that is read. A dump needs less than ten levels.
const MAX_NESTING: usize = 64;
/// The most frames of a stack that are read: twice what the shim can record. Every record repeats
/// its stack, so without a limit a report could be the square of its dump.
const MAX_FRAMES: usize = 2 * settings::MAX_DEPTH;

/// Reads one dump. Every index in it is in range, and no sum of its figures overflows.
pub fn dump(path: &Path) -> Result<Dump> {
    let dump = read_text(path).and_then(|text| parse(&text));
    dump.with_context(|| path.display().to_string())
}

/// The same for one that has come as text.
pub fn parse(text: &[u8]) -> Result<Dump> {
    ensure!(!text.trim_ascii().is_empty(), "the file is empty");
    ensure!(
        !is_too_deep(text),
        "not a leakshim dump: nested more than {MAX_NESTING} levels deep"
    );
    let mut dump: Dump = serde_json::from_slice(text).map_err(|error| diagnose(text, &error))?;
    validate_version(dump.leakshim_dump.into())?;
    validate::dump(&dump).context("damaged dump")?;
    cut_long_stacks(&mut dump);
    Ok(dump)
}

fn cut_long_stacks(dump: &mut Dump) {
    let longest = dump.stacks.iter().map(|stack| stack.frames.len()).max();
    if let Some(longest) = longest.filter(|&longest| longest > MAX_FRAMES) {
        dump.stacks
            .iter_mut()
            .for_each(|stack| stack.frames.truncate(MAX_FRAMES));
        dump.notes.push(format!(
            "stacks of up to {longest} frames were cut to their innermost {MAX_FRAMES}"
        ));
    }
}

/// serde_json limits only the nesting of the fields that it knows.
fn is_too_deep(text: &[u8]) -> bool {
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => drop(bytes.next()),
            b'[' | b'{' if !in_string && depth == MAX_NESTING => return true,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

fn validate_version(version: u64) -> Result<()> {
    ensure!(version > 0, "damaged dump: there is no format version 0");
    if version > FORMAT_VERSION.into() {
        bail!(
            "the dump has format version {version}, and this report-cli reads up to version \
             {FORMAT_VERSION}: use a newer report-cli"
        );
    }
    Ok(())
}

/// Finds the cause that a person can act on, which is seldom the first thing that failed to parse.
fn diagnose(text: &[u8], error: &serde_json::Error) -> anyhow::Error {
    #[derive(Deserialize)]
    struct Header {
        leakshim_dump: Option<u64>,
    }
    match serde_json::from_slice::<Header>(text).map(|header| header.leakshim_dump) {
        Err(error) if error.is_eof() => anyhow!("the dump is cut short ({error})"),
        Ok(Some(version)) => validate_version(version)
            .err()
            .unwrap_or_else(|| damaged(error)),
        Err(_) if names_the_format(text) => damaged(error),
        _ => anyhow!(
            "not a leakshim dump: it has no \"{FORMAT_KEY}\" key{}",
            encoding::hint(text)
        ),
    }
}

fn damaged(error: &serde_json::Error) -> anyhow::Error {
    // The message quotes the value at fault, which may be of any length.
    let message = error.to_string();
    match message.char_indices().nth(200) {
        Some((end, _)) => anyhow!(
            "damaged dump: {}... at line {}",
            &message[..end],
            error.line()
        ),
        None => anyhow!("damaged dump: {message}"),
    }
}
