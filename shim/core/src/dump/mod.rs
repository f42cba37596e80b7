//! From a stopped process to a file. Safe code; runs in a check.
#![forbid(unsafe_code)]

mod destination;
mod diagnostics;
mod findings;
mod heaps;
mod resident;
mod stacks;

pub use destination::Destination;

use crate::scan::sites::Sites;
use crate::scan::stop::World;
use crate::sys::kernel;
use crate::{events, unwind};
use findings::Findings;
use leakshim_schema::{Dump, Ending, Error, PLAIN_FORMAT_VERSION, Process};
use stacks::StackTable;

/// Checks the process, whose other threads `world` has stopped. `struck` has the addresses of the
/// stack at which a fatal signal came, if one did.
pub fn make(
    world: &World,
    sites: &Sites,
    process: Process,
    ending: Ending,
    struck: &[usize],
) -> Dump {
    let measured = crate::scan::resident::for_check(world);
    let findings = Findings::of(world, sites, &ending);
    let mut stacks = StackTable::new(sites, &findings.mappings);
    let host = heaps::host(&findings.host, &findings.resources, &mut stacks);
    let cycles = heaps::cycles(&findings.host, &mut stacks);
    let left_behind = |error: &events::Error| {
        let sites = findings.left_behind.get(&(error.site, error.allocated_at));
        sites.into_iter().flatten()
    };
    let errors = findings.errors.iter().map(|error| Error {
        fault: error.fault.clone(),
        count: error.count,
        stack: stacks.index_of(error.site),
        address: error.address as u64,
        size: error.size as u64,
        allocated_at: error.allocated_at.map(|stack| stacks.index_of(stack)),
        freed_at: error.freed_at.map(|stack| stacks.index_of(stack)),
        earlier_life: error
            .earlier_life
            .map(|life| life.map(|stack| stacks.index_of(stack))),
        left_behind: Vec::from_iter(left_behind(error).map(|&site| stacks.index_of(site))),
    });
    let mut dump = Dump {
        leakshim_dump: PLAIN_FORMAT_VERSION,
        checker_pid: kernel::tid() as u32,
        process,
        ending,
        incomplete: findings.incomplete,
        notes: findings.notes,
        host,
        cycles,
        errors: errors.collect(),
        verification: unwind::verification(),
        ..Dump::default()
    };
    diagnostics::add(&mut dump, &findings.diagnosis, sites, &mut stacks);
    dump.resident = measured.map(|found| resident::describe(&found, &mut stacks));
    if !dump.errors.is_empty() {
        stacks.add_all_loaded_modules();
    }
    if let Some(system) = &findings.system {
        let (inventory, verdicts) = (findings.inventory.as_ref(), &findings.resources.verdicts);
        heaps::add_resources(inventory, system, verdicts, &mut stacks, &mut dump);
    }
    dump.signalled_at = stacks.index_of_signal(struck);
    stacks.move_into(&mut dump);
    dump
}
