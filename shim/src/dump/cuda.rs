//! The dump's sections for what the driver handed out. Safe code; runs in a check.

use super::stacks::StackTable;
use crate::scan::device::CudaFindings;
use crate::unwind::StackId;
use leakshim_schema::{Dump, Heap, Record};
use rustc_hash::FxHashMap;

pub fn add(findings: &CudaFindings, stacks: &mut StackTable<'_>, dump: &mut Dump) {
    let Some(heaps) = &findings.heaps else { return };
    let mut named = FxHashMap::default();
    let mut name = |id| {
        *named
            .entry(id)
            .or_insert_with(|| stacks.index_of(StackId(id)))
    };
    let [_, device, pinned, handles] = heaps.each_ref().map(|heap| grouped(heap, &mut name));
    dump.device = Some(device);
    dump.pinned = Some(pinned).filter(|heap| heap.allocs > 0);
    dump.handles = Some(handles).filter(|heap| heap.allocs > 0);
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
    records.sort_unstable_by_key(key);
    records.dedup_by(|later, first| {
        let is_same = key(later) == key(first);
        if is_same {
            first.bytes += later.bytes;
            first.blocks += later.blocks;
        }
        is_same
    });
    Heap { records, ..*heap }
}
