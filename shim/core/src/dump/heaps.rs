//! The dump's loss records, for each kind of memory. Safe code; runs in a check.

use super::stacks::StackTable;
use crate::runtimes::inventory::{self, Inventory, Item, Severity};
use crate::scan::resources::{ResourceFindings, Verdict};
use crate::scan::system::SystemResources;
use crate::scan::tally::Tally;
use crate::unwind::SiteId;
use leakshim_schema::{
    CudaDetails, Cycle, Descriptor, Dump, Ending, Heap, Opener, Record, Resource, Space,
    ThreadStacks, UncheckedBuffers,
};
use rustc_hash::FxHashMap;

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

pub fn host(tally: &Tally, resources: &ResourceFindings, stacks: &mut StackTable<'_>) -> Heap {
    let mut unnamed: Vec<_> = tally.records().collect();
    unnamed.sort_unstable_by_key(|&(stack, owner, _)| (stack, owner));
    let mut owners = FxHashMap::default();
    let name = |(stack, owner, record): (SiteId, Option<SiteId>, Record)| Record {
        stack: stacks.index_of(stack),
        owner: owner.map(|site| *owners.entry(site).or_insert_with(|| stacks.index_of(site))),
        cuda: CudaDetails {
            origin: resources.host_origins.get(&stack).copied(),
            ..CudaDetails::default()
        },
        ..record
    };
    let mut records: Vec<Record> = unnamed.into_iter().map(name).collect();
    merge_alike(&mut records, |record| {
        (record.stack, record.kind, record.heuristic, record.owner)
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

pub fn cycles(tally: &Tally, stacks: &mut StackTable<'_>) -> Vec<Cycle> {
    let cycles = tally.cycles.iter().map(|cycle| Cycle {
        members: Vec::from_iter(cycle.members.iter().map(|&site| stacks.index_of(site))),
        blocks: cycle.blocks,
        links: cycle.links,
    });
    cycles.collect()
}

/// `verdicts` has one for each item of `inventory`, and then one for each of the system's.
pub fn add_resources(
    inventory: Option<&Inventory>,
    system: &SystemResources,
    verdicts: &[Verdict],
    stacks: &mut StackTable<'_>,
    dump: &mut Dump,
) {
    let mut named = FxHashMap::default();
    let mut name = |id| *named.entry(id).or_insert_with(|| stacks.index_of(id));
    let (verdicts, of_system) = verdicts.split_at(inventory.map_or(0, |it| it.items.len()));
    if let Some(inventory) = inventory {
        for space in Space::ALL.into_iter().filter(|space| space.info().is_cuda) {
            let heap = heap(space, inventory, verdicts, &mut name);
            // A program that has started the driver gets a device section even if it allocated nothing.
            if heap.allocs > 0 || space == Space::Device {
                dump.set_heap(space, heap);
            }
        }
        for buffers in &inventory.unchecked {
            add_unchecked(name(buffers.site), buffers, dump);
        }
    }
    for space in Space::ALL.into_iter().filter(|space| space.is_system()) {
        if space != Space::Descriptors || system.descriptors.is_some() {
            dump.set_heap(space, heap(space, &system.inventory, of_system, &mut name));
        }
    }
    for (&site, &[reserved, resident]) in &system.thread_stacks {
        dump.thread_stacks.push(ThreadStacks {
            stack: name(site),
            reserved,
            resident,
        });
    }
    for (descriptor, site) in system.descriptors.iter().flatten() {
        dump.open_descriptors.push(Descriptor {
            opener: site.map_or(descriptor.opener, |site| Opener::Program(name(site))),
            ..descriptor.clone()
        });
    }
}

fn heap(
    space: Space,
    inventory: &Inventory,
    verdicts: &[Verdict],
    name: &mut impl FnMut(SiteId) -> u32,
) -> Heap {
    let all = inventory.items.iter().zip(verdicts);
    let own = all.filter(|(item, _)| item.allocation.space == space);
    // A slab that is full has nothing left to list.
    let is_full = |item: &Item| item.resource == Resource::PoolSlab && item.allocation.size == 0;
    let own: Vec<_> = own.filter(|(item, _)| !is_full(item)).collect();
    let totals = inventory.totals[space as usize];
    // A descriptor may be open that the shim has not seen being opened.
    let allocs = match space.is_system() {
        true => totals.allocs.max(own.len() as u64),
        false => totals.allocs,
    };
    Heap {
        allocs,
        frees: allocs.saturating_sub(own.len() as u64),
        bytes_allocated: totals.bytes_allocated,
        records: grouped(own, name),
    }
}

fn reclaimed_at(item: &Item) -> Option<SiteId> {
    item.reclaimed.as_ref()?.at
}

fn record(item: &Item, verdict: &Verdict, name: &mut impl FnMut(SiteId) -> u32) -> Record {
    Record {
        stack: name(item.allocation.site),
        kind: verdict.kind,
        bytes: item.allocation.size as u64,
        blocks: 1,
        device: item.device,
        cuda: CudaDetails {
            resource: Some(item.resource).filter(|_| !item.allocation.space.is_system()),
            context: item.context,
            owner: verdict.owner.map(&mut *name),
            reclaimed: item.reclaimed.is_some(),
            reclaimed_at: reclaimed_at(item).map(name),
            origin: verdict.origin,
        },
        ..Record::default()
    }
}

fn grouped(mut all: Vec<(&Item, &Verdict)>, name: &mut impl FnMut(SiteId) -> u32) -> Vec<Record> {
    let key = |record: &Record| (record.stack, record.kind, record.device, record.cuda);
    // Stacks are numbered as they come, which should not depend on the order of a hash table.
    all.sort_unstable_by_key(|(item, it)| (item.allocation.site, it.owner, reclaimed_at(item)));
    let mut records = Vec::from_iter(all.iter().map(|(item, it)| record(item, it, name)));
    merge_alike(&mut records, key);
    records
}

fn add_unchecked(stack: u32, buffers: &inventory::UncheckedBuffers, dump: &mut Dump) {
    let (reason, blocks) = (buffers.reason.clone(), buffers.blocks);
    let is_failure = match buffers.severity {
        Severity::Pending if matches!(dump.ending, Ending::Running(_)) => return,
        Severity::Pending | Severity::Failure => true,
        Severity::Expected => false,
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
