//! Reads dumps, and refuses files that are not sound ones.

mod folder;
mod validate;

use crate::os::file::open_regular;
use anyhow::{Context, Result, anyhow, bail, ensure};
pub use folder::{expand_folders, is_dump};
use leakshim_schema::{Dump, FORMAT_KEY, FORMAT_VERSION, settings};
use serde::Deserialize;
use std::io::Read;
use std::path::Path;

/// The largest dump that is read.
pub const MAX_BYTES: u64 = 1 << 30;
/// The deepest nesting that is read. A dump needs less than ten levels.
const MAX_NESTING: usize = 64;
/// The most frames of a stack that are read: twice what the shim can record. Every record repeats
/// its stack, so without a limit a report could be the square of its dump.
const MAX_FRAMES: usize = 2 * settings::MAX_DEPTH;
/// Enough of a file to tell whether it can be a dump.
const HEAD_BYTES: u64 = 4096;

/// Reads one dump. Every index in it is in range, and no sum of its figures overflows.
pub fn dump(path: &Path) -> Result<Dump> {
    let dump = read_text(path).and_then(|text| parse(&text));
    dump.with_context(|| path.display().to_string())
}

fn read_text(path: &Path) -> Result<Vec<u8>> {
    let mut file = open_regular(path)?;
    let size = file.metadata()?.len();
    ensure!(
        size <= MAX_BYTES,
        "too large: {size} bytes, and the limit for a dump is 1 GiB"
    );
    let mut bytes = Vec::new();
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let head = to_utf8(bytes.clone());
    ensure!(
        !head.starts_with(b"\x7fELF") && !head.starts_with(b"#!"),
        "not a leakshim dump: it is a program. To check one, use `run -- CMD` or `gate -- CMD`"
    );
    ensure!(
        matches!(head.trim_ascii_start(), [] | [b'{', ..]),
        "not a leakshim dump: it is not a JSON object"
    );
    bytes.reserve(size as usize);
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(to_utf8(bytes))
}

/// Undoes what an editor or a shell's redirection may have done to the encoding.
pub fn to_utf8(mut bytes: Vec<u8>) -> Vec<u8> {
    type Decoder = fn([u8; 2]) -> u16;
    let (units, decode): (_, Decoder) = match bytes.as_slice() {
        [0xff, 0xfe, units @ ..] => (units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => (units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => return bytes.split_off(3),
        _ => return bytes,
    };
    let units: Vec<u16> = units.as_chunks().0.iter().copied().map(decode).collect();
    String::from_utf16_lossy(&units).into_bytes()
}

fn names_the_format(text: &[u8]) -> bool {
    memchr::memmem::find(text, format!("\"{FORMAT_KEY}\"").as_bytes()).is_some()
}

fn parse(text: &[u8]) -> Result<Dump> {
    ensure!(!text.trim_ascii().is_empty(), "the file is empty");
    ensure!(
        !is_too_deep(text),
        "not a leakshim dump: nested more than {MAX_NESTING} levels deep"
    );
    let mut dump: Dump = serde_json::from_slice(text).map_err(|error| diagnose(text, &error))?;
    check_version(dump.leakshim_dump.into())?;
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

fn check_version(version: u64) -> Result<()> {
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
        Ok(Some(version)) => check_version(version)
            .err()
            .unwrap_or_else(|| damaged(error)),
        Err(_) if names_the_format(text) => damaged(error),
        _ => anyhow!("not a leakshim dump: it has no \"{FORMAT_KEY}\" key"),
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
