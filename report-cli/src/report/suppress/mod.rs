//! Suppressions, in Valgrind's format and LeakSanitizer's. `docs/suppressions.md` has the rules.

mod across_glibc;
mod frames;
mod generate;
mod held;
mod parse;

use super::policy::Kinds;
use super::{Amount, Error, LossRecord, Report};
use crate::symbolize::{Site, Stack};
use clap::builder::{PathBufValueParser, TypedValueParser};
use frames::{Comparison, Pattern, Template};
pub use generate::Proposal;
pub(super) use held::hide_held;
use leakshim_schema::{Fault, Kind};
pub use parse::File;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Suppressions")]
pub struct Suppressions {
    /// Hide what the entries in FILE match: Valgrind's format or LeakSanitizer's (repeatable)
    #[arg(long = "suppressions", value_name = "FILE", value_parser = file_parser())]
    pub files: Vec<File>,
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
fn file_parser() -> impl TypedValueParser<Value = File> {
    PathBufValueParser::new().try_map(|path| File::load(&path))
}

/// One entry of a file.
#[derive(Debug, serde::Serialize)]
pub struct Suppression {
    pub name: String,
    pub file: String,
    /// The line of its name.
    pub line: usize,
    #[serde(skip)]
    rule: Rule,
    /// It has matched in some process.
    #[serde(skip)]
    used: AtomicBool,
}

#[derive(Debug)]
enum Rule {
    /// Valgrind's: the frames that a stack begins with.
    Prefix(Target, Pattern),
    /// LeakSanitizer's: text in any frame of a leak.
    Anywhere(Template),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Target {
    Leaks(Kinds),
    /// Any bad free.
    Free,
    /// Only a sized `delete` with the wrong size, which newer Valgrinds tell from the rest.
    SizeMismatch,
    /// A write beside a device buffer.
    Guard,
}

/// Something that a report would show.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Leak(Kind),
    Error(&'a Fault),
}

impl Target {
    /// The broadest target that takes in a fault.
    fn of(fault: &Fault) -> Self {
        match fault {
            Fault::MismatchedFree | Fault::MismatchedSize(_) | Fault::InvalidDeviceFree(_) => {
                Self::Free
            }
            Fault::DeviceOverrun(_) | Fault::DeviceUnderrun(_) | Fault::DeviceWriteAfterFree(_) => {
                Self::Guard
            }
        }
    }

    fn takes(self, subject: Subject<'_>) -> bool {
        match (self, subject) {
            (Self::Leaks(kinds), Subject::Leak(kind)) => kinds.contains(kind),
            (Self::SizeMismatch, Subject::Error(Fault::MismatchedSize(_))) => true,
            (_, Subject::Error(fault)) => self == Self::of(fault),
            (_, Subject::Leak(_)) => false,
        }
    }
}

impl Suppression {
    /// Stands for the rules by which the driver's own records are hidden, which are not patterns.
    pub(super) fn driver_noise() -> Arc<Self> {
        static ENTRY: LazyLock<Arc<Suppression>> = LazyLock::new(|| {
            Arc::new(Suppression {
                name: "cuda-driver-noise".into(),
                file: "built-in".into(),
                line: 0,
                rule: Rule::Prefix(Target::Leaks(Kinds::ALL), Pattern::default()),
                used: AtomicBool::new(true),
            })
        });
        ENTRY.clone()
    }

    fn credited(self: &Arc<Self>) -> Arc<Self> {
        self.used.store(true, Relaxed);
        self.clone()
    }
}

impl Suppressions {
    fn entries(&self) -> impl DoubleEndedIterator<Item = &Arc<Suppression>> {
        self.files.iter().flat_map(|file| &file.entries)
    }

    /// The entries that have matched nothing in any process.
    pub fn unused(&self) -> impl Iterator<Item = &Suppression> {
        let entries = self.entries().map(Arc::as_ref);
        entries.filter(|entry| !entry.used.load(Relaxed))
    }

    /// What was passed over in the files, and may have been a slip.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.files.iter().flat_map(|file| &file.warnings)
    }

    /// The entry to print after a record, if `--gen-suppressions` asks for it.
    pub fn for_record(&self, record: &LossRecord) -> Option<Proposal> {
        self.proposal(Subject::Leak(record.kind), &record.stack)
    }

    pub fn for_growth(&self, stack: &Stack) -> Option<Proposal> {
        self.proposal(Subject::Leak(Kind::Reachable), stack)
    }

    pub fn for_error(&self, error: &Error) -> Option<Proposal> {
        self.proposal(Subject::Error(&error.fault), &error.stack)
    }

    fn proposal(&self, subject: Subject<'_>, stack: &Stack) -> Option<Proposal> {
        (self.gen_suppressions == Generate::All).then(|| Proposal::new(subject, stack))
    }

    pub(super) fn matcher(&self, num_callers: u16) -> Matcher<'_> {
        let is_prefix = |entry: &&Arc<Suppression>| matches!(entry.rule, Rule::Prefix(..));
        Matcher {
            prefixes: self.entries().rev().filter(is_prefix).collect(),
            templates: self.entries().filter(|entry| !is_prefix(entry)).collect(),
            by_site: HashMap::new(),
            longest: num_callers.into(),
        }
    }
}

/// Finds the entries for the stacks of one process.
pub(super) struct Matcher<'a> {
    /// As in Valgrind, later entries are tried first, and one that matches moves to the front.
    prefixes: Vec<&'a Arc<Suppression>>,
    templates: Vec<&'a Arc<Suppression>>,
    /// The first template that matches at each address.
    by_site: HashMap<*const Site, Option<&'a Arc<Suppression>>>,
    longest: usize,
}

impl Matcher<'_> {
    pub fn leak(&mut self, kind: Kind, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_prefix(Subject::Leak(kind), stack)
    }

    pub fn error(&mut self, fault: &Fault, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_prefix(Subject::Error(fault), stack)
    }

    fn by_prefix(&mut self, subject: Subject<'_>, stack: &Stack) -> Option<Arc<Suppression>> {
        let comparison = Comparison::new(stack, self.longest);
        let place = self.prefixes.iter().position(|entry| match &entry.rule {
            Rule::Prefix(target, pattern) => {
                target.takes(subject) && comparison.begins_with(pattern)
            }
            Rule::Anywhere(_) => false,
        })?;
        self.prefixes[..=place].rotate_right(1);
        Some(self.prefixes[0].credited())
    }

    /// The `leak:` entry for a whole stack, as it was recorded.
    pub fn anywhere(&mut self, stack: &Stack) -> Option<Arc<Suppression>> {
        if self.templates.is_empty() {
            return None;
        }
        let mut sites = stack.sites().iter().enumerate();
        let found = sites.find_map(|(depth, site)| {
            let occurs = |entry: &&Arc<Suppression>| match &entry.rule {
                Rule::Anywhere(template) => template.occurs_at(site, depth == 0),
                Rule::Prefix(..) => false,
            };
            let known = self.by_site.entry(std::rc::Rc::as_ptr(site));
            *known.or_insert_with(|| self.templates.iter().copied().find(occurs))
        });
        found.map(Suppression::credited)
    }
}

/// What one entry hid in one process.
#[derive(serde::Serialize)]
pub struct Use<'a> {
    #[serde(flatten)]
    pub entry: &'a Suppression,
    /// Loss records, or occurrences of errors.
    pub count: u64,
    /// Nothing for an entry that hides errors.
    #[serde(flatten)]
    pub hidden: Amount,
}

impl Report {
    /// The entries that matched here, the busiest first.
    pub fn used_suppressions(&self) -> Vec<Use<'_>> {
        let records = self.sections.iter().flat_map(|section| &section.records);
        let records = records.map(|record| (&record.suppressed, 1, record.direct));
        let errors = self.errors.iter();
        let errors = errors.map(|error| (&error.suppressed, error.count, Amount::default()));
        let mut uses = HashMap::new();
        for (entry, count, hidden) in records.chain(errors) {
            let Some(entry) = entry else { continue };
            let sum = uses.entry(Arc::as_ptr(entry)).or_insert(Use {
                entry,
                count: 0,
                hidden: Amount::default(),
            });
            sum.count += count;
            sum.hidden += hidden;
        }
        let mut uses: Vec<_> = uses.into_values().collect();
        uses.sort_by_key(|sum| {
            (
                std::cmp::Reverse(sum.count),
                &sum.entry.file,
                sum.entry.line,
            )
        });
        uses
    }
}
