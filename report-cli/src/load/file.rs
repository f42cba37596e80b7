//! Reads the bytes of a dump, and gives up early on a file that cannot be one.

use crate::os::file::open_regular;
use anyhow::{Result, ensure};
use leakshim_schema::FORMAT_KEY;
use std::io::Read;
use std::path::Path;

/// The largest dump that is read.
pub const MAX_BYTES: u64 = 1 << 30;
/// Enough of a file to tell whether it can be a dump.
pub const HEAD_BYTES: u64 = 4096;

pub fn read_text(path: &Path) -> Result<Vec<u8>> {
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

pub fn names_the_format(text: &[u8]) -> bool {
    memchr::memmem::find(text, format!("\"{FORMAT_KEY}\"").as_bytes()).is_some()
}
