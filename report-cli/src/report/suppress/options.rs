//! `--suppressions` and `--gen-suppressions`, with the files that they name.

use super::entry::{Reported, Suppression};
use super::generate::GeneratedSuppression;
use super::matcher::Matcher;
use super::parse::SuppressionFile;
use crate::symbolize::Stack;
use clap::builder::{PathBufValueParser, TypedValueParser};
use leakshim_schema::{Fault, Kind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Suppressions")]
pub struct Suppressions {
    /// Hide what the entries in FILE match: Valgrind's format or LeakSanitizer's (repeatable)
    #[arg(long = "suppressions", value_name = "FILE", value_parser = file_parser())]
    pub files: Vec<SuppressionFile>,
    /// Follow each record and error with an entry that would suppress it
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true,
          default_value = "no", default_missing_value = "all")]
    pub gen_suppressions: Generate,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Generate {
    No,
    // Valgrind's `yes` asks about each, but here the program has ended by then.
    #[value(alias = "yes")]
    All,
}

/// Files are read with the command line, so that a mistake is found before a long run.
fn file_parser() -> impl TypedValueParser<Value = SuppressionFile> {
    PathBufValueParser::new().try_map(|path| SuppressionFile::load(&path))
}

impl Suppressions {
    fn entries(&self) -> impl Iterator<Item = &Arc<Suppression>> {
        self.files.iter().flat_map(|file| &file.entries)
    }

    /// The entries that have matched nothing in any process.
    pub fn unused(&self) -> impl Iterator<Item = &Suppression> {
        let entries = self.entries().map(Arc::as_ref);
        entries.filter(|entry| !entry.used.load(Relaxed))
    }

    /// A sentence for each entry that was skipped and may be a typing error.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.files.iter().flat_map(|file| &file.warnings)
    }

    pub fn generate_for_leak(&self, kind: Kind, stack: &Stack) -> Option<GeneratedSuppression> {
        self.generated_suppression(Reported::Leak(kind), stack)
    }

    pub fn generate_for_descriptor(&self, stack: &Stack) -> Option<GeneratedSuppression> {
        self.generated_suppression(Reported::Descriptor, stack)
    }

    pub fn generate_for_error(&self, fault: &Fault, stack: &Stack) -> Option<GeneratedSuppression> {
        self.generated_suppression(Reported::Error(fault), stack)
    }

    fn generated_suppression(
        &self,
        reported: Reported<'_>,
        stack: &Stack,
    ) -> Option<GeneratedSuppression> {
        (self.gen_suppressions == Generate::All).then(|| GeneratedSuppression::new(reported, stack))
    }

    pub fn matcher(&self, num_callers: u16) -> Matcher<'_> {
        Matcher::new(self.entries(), num_callers)
    }
}
