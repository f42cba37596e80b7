//! What one process's dump says, in Memcheck's terms. Renderers and verdicts read only this.

pub mod causes;
mod cuda;
pub mod diff;
mod errors;
pub mod growth;
pub mod holders;
mod labels;
mod merge;
mod mismatch;
mod policy;
mod records;
mod suppress;

use crate::symbolize::{Stack, Stacks};
pub use errors::Error;
use leakshim_schema::Dump;
pub use merge::{Merged, MergedSection, Share};
pub use policy::{KINDS, Kinds, LeakCheck, Policy, kind_name};
pub use records::{Amount, LossRecord, Memory, Section};
use std::borrow::Cow;
use std::path::PathBuf;
pub use suppress::{File as SuppressionFile, Generate, Proposal, Suppression, Suppressions, Use};

pub struct Report {
    /// The dump's file.
    pub path: PathBuf,
    /// The dump as it was read, for the process, its ending and its caveats.
    pub dump: Dump,
    /// The host's, and then those of the driver's that the dump has.
    pub sections: Vec<Section>,
    pub errors: Vec<Error>,
    pub unchecked_buffers: Vec<cuda::UncheckedBuffers>,
    /// What `--growth` recorded.
    pub growth: Option<growth::Growth>,
    pub pressure: Vec<growth::Pressure>,
    pub holders: holders::Holders,
    pub causes: Vec<causes::Cause>,
}

/// One side of `ERROR SUMMARY`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Serialize)]
pub struct ErrorCount {
    pub errors: u64,
    pub contexts: u64,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, serde::Serialize)]
pub struct ErrorSummary {
    #[serde(flatten)]
    pub found: ErrorCount,
    pub suppressed: ErrorCount,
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
        let heaps = [
            (Memory::Host, Some(&dump.host)),
            (Memory::Device, dump.device.as_ref()),
            (Memory::Pinned, dump.pinned.as_ref()),
            (Memory::Handles, dump.handles.as_ref()),
        ];
        let sections = heaps
            .into_iter()
            .filter_map(|(memory, heap)| Some(Section::new(memory, heap?, &dump, stacks, policy)));
        let sections: Vec<Section> = sections.collect();
        let growth = dump.growth.as_ref();
        Self {
            growth: growth.map(|growth| growth::Growth::new(growth, stacks, policy)),
            pressure: growth::pressure(&dump, stacks, policy),
            holders: holders::Holders::new(&dump, stacks, policy),
            causes: causes::collect(&dump, &sections, stacks, policy),
            sections,
            unchecked_buffers: cuda::unchecked_buffers(&dump, stacks, policy.num_callers),
            errors: errors::collect(&dump, stacks, policy),
            path,
            dump,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.dump.incomplete.is_empty()
    }

    /// Counts as Memcheck does. An incomplete check is one more error, so it never reads as clean.
    pub fn error_summary(&self, policy: &Policy) -> ErrorSummary {
        let records = self.sections.iter().flat_map(|section| &section.records);
        let leaks = records.filter(|record| policy.is_error(record.kind));
        let leaks = leaks.map(|record| (1, record.suppressed.is_some()));
        let errors = self
            .errors
            .iter()
            .map(|error| (error.count, error.suppressed.is_some()));
        let incomplete = (!self.is_complete()).then_some((1, false));

        let mut summary = ErrorSummary::default();
        for (count, suppressed) in leaks.chain(errors).chain(incomplete) {
            let side = if suppressed {
                &mut summary.suppressed
            } else {
                &mut summary.found
            };
            side.errors += count;
            side.contexts += 1;
        }
        summary
    }

    pub fn has_errors(&self, policy: &Policy) -> bool {
        self.error_summary(policy).found.contexts > 0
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
        let growing = self.growing().map(|site| &site.stack);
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

    /// The growing sites that are not suppressed, those that gained most first.
    pub fn growing(&self) -> impl Iterator<Item = &growth::GrowingSite> {
        let sites = self.growth.iter().flat_map(|growth| &growth.growing);
        sites.filter(|site| site.suppressed.is_none())
    }
}
