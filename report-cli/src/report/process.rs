//! The report of one process: what its dump says, in Memcheck's terms.

use super::causes::{self, Cause, Explained, is_explicable};
use super::resident::Resident;
use super::{
    Amount, Error, LossRecord, Policy, Section, Space, Suppression, SuppressionFile, cuda, cycles,
    errors, growth, holders, system,
};
use crate::symbolize::{Frame, Stack, StackKey, Stacks};
use leakshim_schema::{Dump, Ending, Kind};
use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Report {
    /// The dump's file.
    pub path: PathBuf,
    /// The dump as it was read, for the process, its ending and its caveats.
    pub dump: Dump,
    /// The host's, and then the others that the dump has anything of.
    pub sections: Vec<Section>,
    pub system: system::Details,
    pub errors: Vec<Error>,
    pub unchecked_buffers: Vec<cuda::UncheckedBuffers>,
    /// What `--growth` recorded.
    pub growth: Option<growth::Growth>,
    pub pressure: Vec<growth::Pressure>,
    /// What `--resident` recorded.
    pub resident: Option<Resident>,
    pub holders: holders::Holders,
    pub causes: Vec<causes::Cause>,
    /// By the whole stack of their definitely lost block.
    pub cycles: HashMap<StackKey, cycles::Cycle>,
    pub crash: Option<Crash>,
    /// Where a fatal signal struck, below a frame that stands for the signal.
    signalled_at: Option<Stack>,
    /// The errors of the leak checks that the program asked the stand-in for.
    pub interim_errors: u64,
}

/// The process died of a signal that its own code raised.
pub struct Crash {
    pub signal: i32,
    /// It has no callers if the dump does not say where the signal struck.
    pub stack: Stack,
}

impl Crash {
    fn of(dump: &Dump, stacks: &Stacks) -> Option<Self> {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let Ending::Signal(signal) = dump.ending else {
            return None;
        };
        let stack = dump.signalled_at.map(|index| stacks.get(index).clone());
        let stack = stack.unwrap_or_else(|| Stack::without_callers("(signal)"));
        let is_crash =
            [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP].contains(&signal);
        is_crash.then_some(Self { signal, stack })
    }
}

/// One side of `ERROR SUMMARY`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Serialize)]
pub struct ErrorCount {
    pub errors: u64,
    pub contexts: u64,
}

impl ErrorCount {
    /// Adds errors that each have a context of their own.
    fn add_each(&mut self, count: u64) {
        self.errors += count;
        self.contexts += count;
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Serialize)]
pub struct ErrorSummary {
    #[serde(flatten)]
    pub found: ErrorCount,
    pub suppressed: ErrorCount,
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
    pub fn new(path: PathBuf, mut dump: Dump, stacks: &Stacks, policy: &Policy) -> Self {
        let mut policy = Cow::Borrowed(policy);
        if dump.suppressions.is_some() {
            let own = SuppressionFile::built_into(&dump);
            dump.notes.extend_from_slice(own.warnings());
            policy.to_mut().suppressions.files.push(own);
        }
        let policy = &*policy;
        let section = |(space, heap)| Section::new(space, heap, &dump, stacks, policy);
        let heaps = dump.heaps();
        let heaps = heaps.filter(|(space, heap)| !space.is_system() || !heap.records.is_empty());
        let sections: Vec<Section> = heaps.map(section).collect();
        let (growth, holders) = (
            dump.growth.as_ref(),
            holders::Holders::new(&dump, stacks, policy),
        );
        Self {
            growth: growth
                .map(|growth| growth::Growth::new(growth, &sections, stacks, &holders, policy)),
            pressure: growth::pressure(&dump, stacks, policy),
            resident: Resident::of(&dump, stacks, policy),
            holders,
            causes: causes::collect(&dump, &sections, stacks, policy),
            cycles: cycles::collect(&dump, stacks),
            crash: Crash::of(&dump, stacks),
            signalled_at: dump
                .signalled_at
                .map(|index| stacks.get(index).cut(usize::from(policy.num_callers) + 1)),
            system: system::Details::new(&dump, stacks),
            interim_errors: 0,
            sections,
            unchecked_buffers: cuda::unchecked_buffers(&dump, stacks, policy.num_callers),
            errors: errors::collect(&dump, stacks, policy),
            path,
            dump,
        }
    }

    /// The frames that a fatal signal interrupted, if the dump has them.
    pub fn signalled_frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let stack = self.signalled_at.iter();
        stack.flat_map(|stack| stack.frames_to_main().skip(1))
    }

    pub fn is_complete(&self) -> bool {
        self.dump.incomplete.is_empty()
    }

    /// Counts as Memcheck does. An incomplete check is one more error, so it never reads as clean.
    pub fn error_summary(&self, policy: &Policy) -> ErrorSummary {
        let leaks = self.sections.iter().flat_map(|section| {
            let records = section.records.iter();
            records.filter(|record| policy.is_error(section.space, record.kind))
        });
        let leaks = leaks.map(|record| (1, record.suppressed.is_some()));
        let errors = self
            .errors
            .iter()
            .map(|error| (error.count, error.suppressed.is_some()));
        let incomplete = (!self.is_complete()).then_some((1, false));

        let mut summary = ErrorSummary::default();
        summary.found.add_each(self.interim_errors);
        for (count, suppressed) in leaks.chain(errors).chain(incomplete) {
            let side = if suppressed {
                &mut summary.suppressed
            } else {
                &mut summary.found
            };
            side.errors += count;
            side.contexts += 1;
        }
        let is_counted =
            |it: &&Section| it.space == Space::Descriptors && policy.counts_each_descriptor;
        for section in self.sections.iter().filter(is_counted) {
            summary.found.add_each(section.total(Kind::Definite).blocks);
            summary.suppressed.add_each(section.suppressed().blocks);
        }
        summary
    }

    pub fn has_errors(&self, policy: &Policy) -> bool {
        self.error_summary(policy).found.contexts > 0
            || self.crash.is_some() && policy.fails_on_crash()
    }

    /// Whether all memory was freed, and nothing else leaked. A mapping that the program keeps is no
    /// leak, and nor is a thread that is still running.
    pub fn has_no_possible_leak(&self) -> bool {
        let is_clean = |section: &Section| {
            let is_kept = |kind| section.space.is_system() && kind == Kind::Reachable;
            section.records.iter().all(|record| is_kept(record.kind))
        };
        self.is_complete() && self.sections.iter().all(is_clean)
    }

    pub fn shown_errors(&self) -> impl Iterator<Item = &Error> {
        self.errors
            .iter()
            .filter(|error| error.suppressed.is_none())
    }

    /// Every stack that a rendering of this report has.
    pub fn shown_stacks<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a Stack> {
        let errors = self.shown_errors();
        let errors = errors.flat_map(|error| {
            error
                .related()
                .map(|(_, stack)| stack)
                .chain([&error.stack])
        });
        let records = self
            .sections
            .iter()
            .flat_map(|section| section.shown(policy));
        let growing = self.growing().flat_map(|holder| &holder.lines);
        let growing = growing.map(|line| &line.stack);
        let pressure = self.pressure.iter().map(|pressure| &pressure.stack);
        let records = records.flat_map(|record| {
            record
                .cuda
                .related()
                .map(|(_, stack)| stack)
                .chain([&record.stack])
        });
        errors.chain(records).chain(growing).chain(pressure)
    }

    /// The holders that grew and are not suppressed, whatever became of them.
    pub fn growing(&self) -> impl Iterator<Item = &growth::GrowingHolder> {
        let holders = self.growth.iter().flat_map(|growth| &growth.holders);
        holders.filter(|holder| !holder.is_suppressed())
    }

    /// The sites of those that were still growing in the end, those that gained most first.
    pub fn growing_sites(&self) -> Vec<&growth::GrowingSite> {
        let holders = self.growing().filter(|it| it.fate <= growth::Fate::Lost);
        let mut sites = Vec::from_iter(holders.flat_map(|holder| &holder.sites));
        sites.sort_by_key(|site| std::cmp::Reverse((site.gained.bytes, site.gained.blocks)));
        sites
    }

    /// The cause of this record, which may be one that was merged from several processes'.
    pub fn cause_of(&self, space: Space, record: &LossRecord) -> Option<&Cause> {
        let section = self
            .sections
            .iter()
            .find(|section| section.space == space)?;
        let is_same = |part: &Explained| {
            let [ours, theirs] = [&section.records[part.number - 1], record]
                .map(|record| record.stack.callers().iter().map(|site| site.offset));
            ours.eq(theirs)
        };
        let mut causes = self.causes.iter().filter(|_| is_explicable(record));
        causes.find(|cause| {
            cause
                .records
                .iter()
                .filter(|part| part.space == space)
                .any(is_same)
        })
    }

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
