//! The dump's sections for what the driver handed out. Safe code; runs in a check.

use super::stacks::StackTable;
use crate::scan::device::CudaFindings;
use crate::track::device::guards::Obstacle;
use crate::track::namespaces;
use crate::unwind::StackId;
use leakshim_schema::{Dump, Ending, Heap, Record, UncheckedBuffers};
use rustc_hash::FxHashMap;

pub fn add(findings: &CudaFindings, stacks: &mut StackTable<'_>, dump: &mut Dump) {
    dump.notes.extend(namespaces::note().map(String::from));
    let Some(heaps) = &findings.heaps else { return };
    let mut named = FxHashMap::default();
    let mut name = |id| {
        *named
            .entry(id)
            .or_insert_with(|| stacks.index_of(StackId(id)))
    };
    let [_, device, pinned, handles] = heaps.each_ref().map(|heap| grouped(heap, &mut name));
    for (&(stack, obstacle), &blocks) in &findings.unchecked {
        add_unchecked(name(stack.0), obstacle, blocks, dump);
    }
    dump.device = Some(device);
    dump.pinned = Some(pinned).filter(|heap| heap.allocs > 0);
    dump.handles = Some(handles).filter(|heap| heap.allocs > 0);
}

fn add_unchecked(stack: u32, obstacle: Obstacle, blocks: u64, dump: &mut Dump) {
    let (reason, is_failure) = match obstacle {
        Obstacle::Capture => ("a stream capture was under way".into(), false),
        Obstacle::NoRoom => ("the device had no room for guards".into(), false),
        Obstacle::Unsupported => ("the driver cannot fill and read device memory".into(), true),
        Obstacle::Driver(status) => (format!("the driver failed with error {status}"), true),
        Obstacle::Pending if matches!(dump.ending, Ending::Running { .. }) => return,
        Obstacle::Pending => ("the process ended before their turn".into(), true),
    };
    let sentence =
        format!("the guards or the poison of some device buffers were left unchecked, as {reason}");
    if is_failure && !dump.incomplete.contains(&sentence) {
        dump.incomplete.push(sentence);
    }
    let mut earlier = dump.unchecked_buffers.iter_mut();
    match earlier.find(|other| other.stack == stack && other.reason == reason) {
        Some(other) => other.blocks += blocks,
        None => dump.unchecked_buffers.push(UncheckedBuffers {
            stack,
            blocks,
            reason,
        }),
    }
}

fn grouped(heap: &Heap, name: &mut impl FnMut(u32) -> u32) -> Heap {
    let key = |record: &Record| (record.stack, record.kind, record.device, record.cuda);
    let mut records = heap.records.clone();
    // Stacks are numbered as they come, which should not depend on the order of a hash table.
    records.sort_unstable_by_key(key);
    for record in &mut records {
        record.stack = name(record.stack);
        record.cuda.owner = record.cuda.owner.map(&mut *name);
        record.cuda.reclaimed_at = record.cuda.reclaimed_at.map(&mut *name);
    }
    super::merge_alike(&mut records, key);
    Heap { records, ..*heap }
}
