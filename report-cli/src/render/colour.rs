//! The styles of the text formats, and a writer that applies them if colour is wanted.
//!
//! Text from the program must be wrapped in [`Escaped`](crate::escape::Escaped) before it gets
//! here, so that the only escape sequences in the output are ours.

use super::destination::Stream;
use leakshim_schema::Kind;
use nu_ansi_term::Color;
use std::env;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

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

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Style {
    Plain,
    Heading,
    /// Pids, addresses and binaries, which a reader mostly skips.
    Faint,
    /// A file and line.
    Source,
    Success,
    Warning,
    Alarm,
}

impl Style {
    pub fn of_kind(kind: Kind) -> Self {
        match kind {
            Kind::Definite => Self::Alarm,
            Kind::Indirect | Kind::Possible => Self::Warning,
            Kind::Reachable => Self::Plain,
        }
    }

    fn ansi(self) -> nu_ansi_term::Style {
        let plain = nu_ansi_term::Style::new();
        match self {
            Self::Plain => plain,
            Self::Heading => plain.bold(),
            Self::Faint => plain.dimmed(),
            Self::Source => Color::Cyan.normal(),
            Self::Success => Color::Green.bold(),
            Self::Warning => Color::Yellow.normal(),
            Self::Alarm => Color::Red.bold(),
        }
    }
}

/// What every format writes to. Only [`Self::styled`] adds colour, so a format that never calls it
/// has none.
pub struct Output<'a> {
    buffer: BufWriter<&'a mut dyn Write>,
    is_coloured: bool,
}

impl<'a> Output<'a> {
    /// Lends `write` a buffered `out`, and flushes that afterwards.
    pub fn with(
        out: &'a mut dyn Write,
        is_coloured: bool,
        write: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let buffer = BufWriter::with_capacity(1 << 16, out);
        let mut output = Self {
            buffer,
            is_coloured,
        };
        write(&mut output)?;
        output.flush()
    }

    pub fn styled(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        match self.is_coloured {
            true => write!(self, "{}", style.ansi().paint(text.to_string())),
            false => write!(self, "{text}"),
        }
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.buffer.flush()
    }
}
