//! The gate's verdict, in each of its formats.

mod github;
mod json;
mod junit;
mod sarif;
mod sources;
mod text;
mod wording;

use super::destination::{self, Stream};
use super::{Document, Format, OutputOptions, colour};
use crate::gate::{self, Rules, Verdict};
use crate::report::Policy;
use anyhow::{Context, Result};
use sources::Sources;
use std::io::{self, Write};
use std::path::Path;

/// A verdict with what is needed to show it.
pub struct Presentation<'a> {
    verdict: &'a Verdict<'a>,
    sources: Sources,
    policy: &'a Policy,
    options: &'a OutputOptions,
}

impl<'a> Presentation<'a> {
    pub fn new(verdict: &'a Verdict<'a>, policy: &'a Policy, options: &'a OutputOptions) -> Self {
        Self {
            verdict,
            sources: Sources::new(options.source_root.as_deref()),
            policy,
            options,
        }
    }

    pub fn has_format(format: Format) -> bool {
        use Format::{Json, Junit, Sarif, Text};
        [Text, Json, Sarif, Junit].contains(&format)
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        match format {
            Format::Json => json::write(&mut out, self)?,
            Format::Sarif => sarif::write(&mut out, self)?,
            Format::Junit => junit::write(&mut out, self)?,
            _ => text::write(&mut out, self)?,
        }
        out.flush()
    }

    pub fn print(&self, format: Format, stream: Stream) -> Result<()> {
        let is_coloured = format == Format::Text && self.options.color.is_wanted(Some(stream));
        destination::to_stream(stream, |out| {
            colour::paint(out, is_coloured, |out| self.write(format, out))
        })
        .context("cannot write the verdict")
    }

    pub fn save(&self, format: Format, path: &Path) -> Result<()> {
        destination::to_file(path, |out| self.write(format, out))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Prints the commands that make GitHub Actions annotate the sources.
    pub fn annotate(&self, stream: Stream) -> Result<()> {
        destination::to_stream(stream, |out| github::write(out, self))
            .context("cannot write the annotations")
    }
}

/// For `summarize` and `run`, which judge by the kinds alone.
pub(super) fn write(out: &mut dyn Write, document: &Document<'_>) -> io::Result<()> {
    let (policy, rules) = (&document.findings.policy, Rules::default());
    let merged = gate::merged(&document.reports, policy);
    let verdict = Verdict::new(
        &merged,
        &document.unchecked,
        document.findings,
        &rules,
        None,
    );
    Presentation::new(&verdict, policy, document.options).write(document.options.format, out)
}
