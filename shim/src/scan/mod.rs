//! The check itself: stop the threads, find the roots, classify every block.
//!
//! All of it runs inside a check, on the check's own stack and heap, and must never wait for
//! anything that a stopped thread may hold.

mod blank;
mod blocks;
mod classify;
pub mod device;
pub mod diagnosis;
mod filter;
pub mod growth;
mod heaps;
mod heuristics;
pub mod holders;
mod ignored;
pub mod memory;
mod roots;
pub mod sites;
mod spans;
mod stacks;
pub mod stop;
pub mod tally;
mod tracer;
mod trend;
mod written;

use crate::sys::procfs::{self, Mapping};
use crate::track::{errors, gaps, mappings, thread, thread_stacks};
use blocks::Blocks;
use diagnosis::Diagnosis;
use memory::Memory;
use sites::Sites;
use stop::World;
use tally::Tally;

pub struct Findings {
    pub diagnosis: Diagnosis,
    pub sites: Sites,
    pub mappings: Vec<Mapping>,
    pub host: Tally,
    pub cuda: device::CudaFindings,
    pub errors: Vec<errors::Error>,
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
}

/// Checks the process, whose other threads `world` has stopped.
pub fn examine(world: &World) -> Findings {
    let sites = Sites::collect();
    let mut findings = Findings {
        diagnosis: Diagnosis::begin(world, &sites),
        sites,
        mappings: Vec::new(),
        host: Tally::default(),
        cuda: Default::default(),
        errors: errors::all(),
        incomplete: Vec::new(),
        notes: Vec::new(),
    };
    for thread in thread::all() {
        findings.host.allocs += thread.allocs.get() as u64;
        findings.host.bytes_allocated += thread.bytes_allocated.get() as u64;
    }
    // With few of the blocks known no verdict could be trusted, and a sanitizer's shadow memory
    // would take long to search.
    if !gaps::Gap::HiddenAllocator.is_open()
        && let Err(reason) = classify_host(world, &mut findings)
    {
        findings.incomplete.push(reason);
    }
    findings
        .incomplete
        .splice(..0, gaps::reasons().map(String::from));
    findings
        .notes
        .extend(crate::track::callbacks::error_handler::note());
    if let Some(cut) = crate::unwind::budget::severest_cut() {
        findings.notes.push(format!(
            "after {} distinct stacks, new ones from the call sites that had most were cut to {} callers",
            cut.total, cut.callers
        ));
    }
    world.add_caveats(&mut findings.incomplete, &mut findings.notes);
    if crate::sys::lock::is_torn() {
        let reason = "the process was forked while another thread was changing the shim's records";
        findings.incomplete.push(reason.into());
    }
    if crate::sys::pages::is_scarce() {
        let reason = "the address space ran out, and threads and errors were no longer recorded";
        findings.incomplete.push(reason.into());
    }
    findings
}

fn classify_host(world: &World, findings: &mut Findings) -> Result<(), String> {
    findings.mappings = procfs::mappings("thread-self")
        .map_err(|cause| format!("no block was classified, as /proc cannot be read: {cause}"))?;
    let (Some(stacks), Some(owners)) = (thread_stacks::snapshot(), mappings::all()) else {
        return Err("no block was classified, as the process ended while it was creating a thread or a mapping".into());
    };
    let memory = Memory::open(&findings.mappings, world.is_stopped());
    let blocks = Blocks::index(&memory);
    let mut roots = roots::find(&memory, &blocks, &world.threads, &stacks, &owners);
    findings
        .incomplete
        .extend(roots.doubts.iter().map(|&doubt| doubt.into()));
    let holdings = device::Holdings::collect(&mut findings.incomplete);
    holdings.add_roots(&memory, &mut roots);
    classify::classify(
        &memory,
        &blocks,
        &findings.sites,
        &roots,
        &mut findings.host,
    );
    ignored::conclude(&blocks, &mut findings.incomplete, &mut findings.notes);
    findings.diagnosis.explain_host(&blocks);
    let surroundings = device::Surroundings {
        memory: &memory,
        threads: &world.threads,
        registry: &stacks,
        owners: &owners,
    };
    findings.cuda = holdings.classify(
        &surroundings,
        &blocks,
        &findings.sites,
        &findings.host,
        &mut findings.diagnosis,
    );
    Ok(())
}
