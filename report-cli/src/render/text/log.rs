//! The pieces that Memcheck's lines are made of.

use crate::escape::Escaped;
pub use crate::number::Commas;
use crate::report::Proposal;
use crate::symbolize::{Frame, Stack};
use std::fmt::{self, Display};
use std::io::{self, Write};

/// Writes lines that begin `==PID== `.
pub struct Log<'a> {
    out: &'a mut dyn Write,
    prefix: String,
}

impl<'a> Log<'a> {
    pub fn new(out: &'a mut dyn Write, pid: u32) -> Self {
        let prefix = format!("=={pid}== ");
        Self { out, prefix }
    }

    /// Text from the program must come wrapped in [`Escaped`].
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.out, "{}{text}", self.prefix)
    }

    /// A line that begins `--PID-- `, as Valgrind's verbose ones do.
    pub fn aside(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.out, "{}{text}", self.prefix.replace('=', "-"))
    }

    /// One of `--error-markers`.
    pub fn marker(&mut self, text: &str) -> io::Result<()> {
        match text {
            "" => Ok(()),
            _ => self.line(Escaped(text)),
        }
    }

    /// A generated suppression has no prefix, so that it can be copied as it stands.
    pub fn proposal(&mut self, proposal: Option<Proposal>) -> io::Result<()> {
        proposal.map_or(Ok(()), |proposal| write!(self.out, "{proposal}"))
    }

    pub fn blank(&mut self) -> io::Result<()> {
        self.line("")
    }

    /// Further stacks, each after the line that says what it is.
    pub fn related<'s>(
        &mut self,
        mut stacks: impl Iterator<Item = (String, &'s Stack)>,
    ) -> io::Result<()> {
        stacks.try_for_each(|(line, stack)| {
            self.line(format_args!(" {line}"))?;
            self.stack(stack)
        })
    }

    pub fn stack(&mut self, stack: &Stack) -> io::Result<()> {
        for (depth, frame) in stack.frames_to_main().enumerate() {
            let word = if depth == 0 { "at" } else { "by" };
            let address = frame.site.address;
            self.line(format_args!("   {word} 0x{address:X}: {}", Place(frame)))?;
        }
        Ok(())
    }
}

/// A frame without its address: `f() (a.cpp:21)`, or `??? (in /usr/bin/a)`.
pub struct Place<'a>(pub Frame<'a>);

impl Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Frame { site, symbol } = self.0;
        Escaped(symbol.function.as_deref().unwrap_or("???")).fmt(out)?;
        match (symbol.file().zip(symbol.line), &site.object) {
            (Some((file, line)), _) => write!(out, " ({}:{line})", Escaped(file)),
            (None, Some(object)) if symbol.function.is_none() && object.is_unusable() => {
                write!(out, " (in {}+0x{:x})", Escaped(&object.path), site.offset)
            }
            (None, Some(object)) => write!(out, " (in {})", Escaped(&object.path)),
            (None, None) => Ok(()),
        }
    }
}

/// A command line, with a backslash before what would otherwise split an argument.
pub struct CommandLine<'a>(pub &'a [String]);

impl Display for CommandLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = String::new();
        for (index, argument) in self.0.iter().enumerate() {
            line.extend((index > 0).then_some(' '));
            for character in argument.chars() {
                line.extend(matches!(character, ' ' | '<' | '>' | '\\').then_some('\\'));
                line.push(character);
            }
        }
        Escaped(&line).fmt(out)
    }
}
