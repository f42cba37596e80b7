//! Unpacks compressed sections, in no more memory than their size on disk can justify.

use object::{CompressedData, CompressionFormat};
use std::io::{self, Read};

/// Debug information shrinks about five times. A decompression bomb shrinks a thousand times.
const MAX_RATIO: u64 = 100;
/// A small section may be as repetitive as it likes.
const ALWAYS_ALLOWED: u64 = 32 << 20;
/// 32-bit DWARF can address no more.
const NEVER_ALLOWED: u64 = 4 << 30;

/// The most that a section of `packed` bytes may hold. The abbreviations of a large program are
/// very repetitive, so the size of its whole file is allowed too.
pub fn limit(packed: usize, file: usize) -> u64 {
    let by_ratio = (packed as u64).saturating_mul(MAX_RATIO);
    by_ratio
        .max(file as u64)
        .clamp(ALWAYS_ALLOWED, NEVER_ALLOWED)
}

/// The error completes a sentence about the section. Memory is taken as the bytes come, since the
/// size in the header is only a claim.
pub fn section(packed: CompressedData<'_>, limit: u64) -> Result<Vec<u8>, String> {
    let (claimed, mut input) = (packed.uncompressed_size, packed.data);
    if claimed > limit {
        return Err(format!(
            "claims to hold {claimed} bytes, and the limit for it is {limit}"
        ));
    }
    let mut bytes = Vec::new();
    match packed.format {
        CompressionFormat::Zlib => {
            append(
                &mut bytes,
                flate2::bufread::ZlibDecoder::new(input),
                claimed,
            )?;
        }
        // A linker that compresses in parallel writes several frames.
        CompressionFormat::Zstandard => {
            while !input.is_empty() && bytes.len() as u64 <= claimed {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut input);
                append(&mut bytes, frame.map_err(|_| DAMAGED)?, claimed)?;
            }
        }
        _ => return Err("is compressed in an unknown way".into()),
    }
    match bytes.len() as u64 == claimed {
        true => Ok(bytes),
        false => Err(format!("does not hold the {claimed} bytes that it claims")),
    }
}

/// The same for a section that is an xz file, which claims no size.
pub fn xz(packed: &[u8], limit: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    append(&mut bytes, lzma_rust2::XzReader::new(packed, true), limit)?;
    match bytes.len() as u64 <= limit {
        true => Ok(bytes),
        false => Err(format!("holds more than the limit for it, {limit} bytes")),
    }
}

const DAMAGED: &str = "is damaged";

/// Stops one byte past `limit`, by which the caller sees that there was more.
fn append(bytes: &mut Vec<u8>, decoder: impl Read, limit: u64) -> Result<(), &'static str> {
    let room = limit + 1 - bytes.len() as u64;
    match decoder.take(room).read_to_end(bytes) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err("does not fit in memory"),
        Err(_) => Err(DAMAGED),
    }
}
