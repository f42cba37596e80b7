//! From findings to a file. Safe code; runs in a check.
#![forbid(unsafe_code)]

mod cuda;
mod destination;
mod diagnostics;
mod stacks;

pub use destination::Destination;

use crate::scan::Findings;
use crate::scan::device::CudaFindings;
use crate::scan::tally::Tally;
use crate::sys::kernel;
use crate::unwind;
use leakshim_schema::{Dump, Ending, Error, FORMAT_VERSION, Heap, Process, Record};
use stacks::StackTable;

pub fn assemble(findings: Findings, process: Process, ending: Ending) -> Dump {
    let mut stacks = StackTable::new(&findings.sites, &findings.mappings);
    let host = heap(&findings.host, &findings.cuda, &mut stacks);
    let errors = findings.errors.into_iter().map(|error| Error {
        fault: error.fault,
        count: error.count,
        stack: stacks.index_of(error.stack),
        address: error.address as u64,
        size: error.size as u64,
        allocated_at: error.allocated_at.map(|stack| stacks.index_of(stack)),
        freed_at: error.freed_at.map(|stack| stacks.index_of(stack)),
    });
    let mut dump = Dump {
        leakshim_dump: FORMAT_VERSION,
        checker_pid: kernel::tid() as u32,
        process,
        ending,
        incomplete: findings.incomplete,
        notes: findings.notes,
        host,
        errors: errors.collect(),
        verification: unwind::verification(),
        ..Dump::default()
    };
    diagnostics::add(&mut dump, &findings.diagnosis, &findings.sites, &mut stacks);
    if !dump.errors.is_empty() {
        stacks.add_all_loaded_modules();
    }
    cuda::add(&findings.cuda, &mut stacks, &mut dump);
    stacks.move_into(&mut dump);
    dump
}

/// Sorts the records, and adds up those with one key. One stack can have several ids.
fn merge_alike<K: Ord>(records: &mut Vec<Record>, key: impl Fn(&Record) -> K) {
    records.sort_unstable_by_key(&key);
    records.dedup_by(|later, first| {
        let is_same = key(later) == key(first);
        if is_same {
            first.bytes += later.bytes;
            first.blocks += later.blocks;
            first.indirect_bytes += later.indirect_bytes;
        }
        is_same
    });
}

fn heap(tally: &Tally, cuda: &CudaFindings, stacks: &mut StackTable<'_>) -> Heap {
    let mut unnamed: Vec<_> = tally.records().collect();
    unnamed.sort_unstable_by_key(|(stack, _)| *stack);
    let name = |(stack, record)| Record {
        stack: stacks.index_of(stack),
        cuda: cuda.of_host_record(stack),
        ..record
    };
    let mut records: Vec<Record> = unnamed.into_iter().map(name).collect();
    merge_alike(&mut records, |record| {
        (record.stack, record.kind, record.heuristic)
    });
    let live: u64 = records.iter().map(|record| record.blocks).sum();
    // A thread may have been stopped between recording a block and counting it.
    let allocs = tally.allocs.max(live);
    Heap {
        allocs,
        frees: allocs - live,
        bytes_allocated: tally.bytes_allocated,
        records,
    }
}
