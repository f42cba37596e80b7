//! Reads the bytes of a dump, and gives up early on a file that cannot be one.

use crate::encoding;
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
    let file = open_regular(path)?;
    let size = file.metadata()?.len();
    ensure!(
        size <= MAX_BYTES,
        "too large: {size} bytes, and the limit for a dump is 1 GiB"
    );
    let (mut reader, mut bytes) = (encoding::decoding(file.take(MAX_BYTES)), Vec::new());
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let head = bytes.as_slice();
    ensure!(
        !head.starts_with(b"\x7fELF") && !head.starts_with(b"#!"),
        "not a leakshim dump: it is a program. To check one, use `run -- CMD` or `gate -- CMD`"
    );
    ensure!(
        matches!(head.trim_ascii_start(), [] | [b'{', ..]),
        "not a leakshim dump: it is not a JSON object{}",
        encoding::hint(head)
    );
    bytes.reserve(size as usize);
    reader.read_to_end(&mut bytes)?;
    let content = bytes.strip_suffix(encoding::HALF_CHARACTER.as_bytes());
    bytes.truncate(content.unwrap_or(&bytes).len());
    Ok(bytes)
}

pub fn names_the_format(text: &[u8]) -> bool {
    memchr::memmem::find(text, format!("\"{FORMAT_KEY}\"").as_bytes()).is_some()
}
