//! Keeps text that came from a program from acting on a terminal or forging a line.

use std::fmt::{self, Display};

/// Displays text with control characters spelled out, as `\n` or `\x1b`.
pub struct Escaped<'a>(pub &'a str);

pub fn is_active(character: char) -> bool {
    // Line and paragraph separators, and the marks that reorder what follows them.
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return out.write_str(self.0);
        }
        self.0.chars().try_for_each(|character| match character {
            '\n' | '\r' | '\t' => character.escape_default().fmt(out),
            _ if !is_active(character) => character.fmt(out),
            '\0'..='\x7f' => write!(out, "\\x{:02x}", u32::from(character)),
            _ => character.escape_unicode().fmt(out),
        })
    }
}

/// Writes one line of our own to stderr. A closed stderr is no reason to stop.
pub fn complain(message: impl Display) {
    use std::io::Write;
    let line = format!("report-cli: {}\n", Escaped(&format!("{message:#}")));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
