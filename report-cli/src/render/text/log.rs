//! The pieces that Memcheck's lines are made of.

use crate::escape::Escaped;
pub use crate::number::Commas;
use crate::render::colour::{Output, Style};
use crate::report::GeneratedSuppression;
use crate::symbolize::{Frame, Stack};
use std::fmt::{self, Display};
use std::io::{self, Write};

/// Writes lines that begin `==PID== `.
pub struct Log<'a, 'out> {
    out: &'a mut Output<'out>,
    prefix: String,
}

impl<'a, 'out> Log<'a, 'out> {
    pub fn new(out: &'a mut Output<'out>, pid: u32) -> Self {
        let prefix = format!("=={pid}== ");
        Self { out, prefix }
    }

    /// Text from the program must come wrapped in [`Escaped`].
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        self.styled(Style::Plain, text)
    }

    /// A line in one style.
    pub fn styled(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        self.out.styled(Style::Faint, &self.prefix)?;
        self.out.styled(style, text)?;
        writeln!(self.out)
    }

    /// A line that begins `--PID-- `, as Valgrind's verbose ones do.
    pub fn verbose_line(&mut self, text: impl Display) -> io::Result<()> {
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
    pub fn generated_suppression(
        &mut self,
        generated_suppression: Option<GeneratedSuppression>,
    ) -> io::Result<()> {
        generated_suppression.map_or(Ok(()), |generated_suppression| {
            write!(self.out, "{generated_suppression}")
        })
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
        self.frames(stack.frames_to_main())
    }

    pub fn frames<'f>(&mut self, frames: impl Iterator<Item = Frame<'f>>) -> io::Result<()> {
        for (depth, frame) in frames.enumerate() {
            let word = if depth == 0 { "at" } else { "by" };
            let address = frame.site.address;
            self.out.styled(Style::Faint, &self.prefix)?;
            self.out
                .styled(Style::Faint, format_args!("   {word} 0x{address:X}:"))?;
            write!(self.out, " {}", function_name(frame))?;
            if let Some((style, location)) = location(frame) {
                self.out.styled(style, location)?;
            }
            writeln!(self.out)?;
        }
        Ok(())
    }
}

/// A frame without its address: `f() (a.cpp:21)`, or `??? (in /usr/bin/a)`.
pub struct FrameText<'a>(pub Frame<'a>);

impl Display for FrameText<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let location = location(self.0).map(|(_, text)| text);
        write!(
            out,
            "{}{}",
            function_name(self.0),
            location.unwrap_or_default()
        )
    }
}

pub fn function_name(frame: Frame<'_>) -> Escaped<'_> {
    Escaped(frame.symbol.function.as_deref().unwrap_or("???"))
}

/// What follows the function's name: its source line, or else its binary.
fn location(Frame { site, symbol }: Frame<'_>) -> Option<(Style, String)> {
    if let Some((file, line)) = symbol.file().zip(symbol.line) {
        return Some((Style::Source, format!(" ({}:{line})", Escaped(file))));
    }
    let object = site.object.as_ref()?;
    let path = Escaped(&object.path);
    Some(match symbol.function.is_none() && object.is_unusable() {
        true => (Style::Faint, format!(" (in {path}+0x{:x})", site.offset)),
        false => (Style::Faint, format!(" (in {path})")),
    })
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
