//! Runs the parts of a check in order, and gathers what they find. Safe code; runs in a check.

use crate::diagnostics::diagnosis::Diagnosis;
use crate::events::{Error, error_handler, errors};
use crate::gaps::{self, Gap};
use crate::heap::invalid;
use crate::runtimes::inventory::Inventory;
use crate::runtimes::{self, namespaces};
use crate::scan::classify::classify;
use crate::scan::left_behind::{self, LeftBehind};
use crate::scan::resources::{self, ResourceFindings};
use crate::scan::sites::Sites;
use crate::scan::stop::World;
use crate::scan::system::SystemResources;
use crate::scan::tally::Tally;
use crate::scan::{self, Subject, damage, ignored, pools};
use crate::sys::procfs::Mapping;
use crate::sys::{lock, pages};
use crate::threads::thread;
use crate::unwind::budget;
use crate::{config, python};
use leakshim_schema::Ending;

#[derive(Default)]
pub struct Findings {
    pub diagnosis: Diagnosis,
    pub mappings: Vec<Mapping>,
    pub host: Tally,
    /// If the program has used a runtime, and its resources were classified.
    pub inventory: Option<Inventory>,
    /// If anything was classified.
    pub system: Option<SystemResources>,
    pub resources: ResourceFindings,
    pub errors: Vec<Error>,
    pub left_behind: LeftBehind,
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
}

impl Findings {
    /// Checks the process, whose other threads `world` has stopped.
    pub fn of(world: &World, sites: &Sites, ending: &Ending) -> Self {
        let (inventory, missing) = match runtimes::inventory() {
            Ok(inventory) => (inventory, None),
            Err(reason) => (None, Some(reason)),
        };
        let mut findings = Self {
            diagnosis: Diagnosis::begin(world, sites, inventory.as_ref()),
            errors: errors::all(),
            incomplete: missing.into_iter().map(String::from).collect(),
            ..Self::default()
        };
        if matches!(
            ending,
            Ending::Signal(libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS)
        ) {
            findings.errors.extend(invalid::fatal());
        }
        for thread in thread::all() {
            findings.host.allocs += thread.allocs.get() as u64;
            findings.host.bytes_allocated += thread.bytes_allocated.get() as u64;
        }
        // With few of the blocks known no verdict could be trusted, and a sanitizer's shadow memory
        // would take long to search.
        if !Gap::HiddenAllocator.is_open() {
            let outcome = scan::read_mappings().and_then(|mappings| {
                let classify = |subject: &Subject<'_>| findings.classify(subject);
                let outcome =
                    Subject::examine(world, &mappings, sites, inventory.as_ref(), classify);
                findings.mappings = mappings;
                outcome
            });
            match outcome {
                Ok(()) => findings.inventory = inventory,
                Err(reason) => findings.incomplete.push(reason),
            }
        }
        findings.add_caveats(world);
        findings
    }

    fn classify(&mut self, subject: &Subject<'_>) {
        let Subject {
            memory,
            blocks,
            roots,
            sites,
            ..
        } = subject;
        self.incomplete
            .extend(roots.doubts.iter().map(|&doubt| doubt.into()));
        if subject.world.is_stopped() {
            self.errors.extend(damage::find(*memory, blocks));
        }
        self.diagnosis.find_holders(subject);
        classify(*memory, blocks, sites, roots, &mut self.host);
        pools::count(blocks, sites, &mut self.host);
        ignored::conclude(blocks, &mut self.incomplete, &mut self.notes);
        self.resources = resources::classify(subject, &self.host);
        self.system = Some(subject.system.clone());
        if !self.errors.is_empty() {
            self.left_behind = left_behind::find(blocks, &self.resources);
        }
        self.diagnosis.explain_losses(blocks, &self.resources);
    }

    fn add_caveats(&mut self, world: &World) {
        self.incomplete
            .splice(..0, gaps::reasons().map(String::from));
        self.notes.extend(error_handler::note());
        self.notes.extend(python::interpreter::note());
        self.notes.extend(python::context::note());
        if let Some(cut) = budget::severest_cut() {
            self.notes.push(format!(
                "after {} distinct stacks, new ones from the call sites that had most were cut to \
                 {} callers",
                cut.total, cut.callers
            ));
        }
        world.add_caveats(&mut self.incomplete, &mut self.notes);
        if config::get().track_fds && world.descriptors.is_none() {
            self.incomplete
                .push("the open descriptors could not be listed".into());
        }
        if lock::is_torn() {
            let reason =
                "the process was forked while another thread was changing the shim's records";
            self.incomplete.push(reason.into());
        }
        if pages::is_scarce() {
            let reason =
                "the address space ran out, and threads and errors were no longer recorded";
            self.incomplete.push(reason.into());
        }
        self.notes.extend(namespaces::note().map(String::from));
    }
}
