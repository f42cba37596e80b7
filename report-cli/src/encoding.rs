//! Decodes files that an editor or a shell's redirection may have saved with a byte order mark
//! (BOM), or as UTF-16. A file without a BOM is UTF-8.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::borrow::Cow;
use std::io::Read;

/// Bytes that are not valid become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The same for a parser that takes bytes. What is not valid UTF-8 is passed on as it is, since it
/// may be a file's name, or damage that the parser should report.
pub fn decoding(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader)
}

/// What to append to the message about a file that was refused. In UTF-16 without a BOM, an ASCII
/// character is a NUL and another byte.
pub fn hint(decoded: &[u8]) -> &'static str {
    match decoded {
        [0, 1..=127, 0, ..] | [1..=127, 0, _, 0, ..] => {
            "; the file looks like UTF-16 without a byte order mark, so save it as UTF-8"
        }
        _ => "",
    }
}
