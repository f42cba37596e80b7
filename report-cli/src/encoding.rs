//! Decodes files that an editor or a shell's redirection may have saved with a byte order mark
//! (BOM), or as UTF-16. A file without a BOM is UTF-8.

use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::Read;

/// What the decoder makes of the odd byte that `echo >>` leaves at the end of a UTF-16 file. Like a
/// last line break, it is no part of the content.
pub const HALF_CHARACTER: &str = "\u{fffd}";

/// Bytes that are not valid become U+FFFD.
pub fn decode(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    text.trim_end_matches(HALF_CHARACTER).to_owned()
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
