//! Merges and orders a heap's loss records as Memcheck does.

use super::Policy;
use super::cuda::{self, Cuda};
use super::suppress::{GeneratedSuppression, Suppression, hide_held};
use crate::symbolize::{Frame, Stack, Stacks, authorship};
pub use leakshim_schema::{Amount, Space};
use leakshim_schema::{Dump, Heap, Heuristic, Kind};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// The unfreed blocks of one kind from one stack.
#[derive(Clone)]
pub struct LossRecord {
    /// The record's place in its section, from 1. Hidden and suppressed records have one too.
    pub number: usize,
    pub kind: Kind,
    /// The blocks themselves, without what is lost through them.
    pub direct: Amount,
    pub indirect_bytes: u64,
    pub device: Option<u32>,
    pub cuda: Cuda,
    /// Cut to `--num-callers`.
    pub stack: Stack,
    /// The dump's records that were merged into this one.
    pub parts: Vec<Part>,
    /// The entry that matched.
    pub suppressed: Option<Arc<Suppression>>,
}

#[derive(Clone)]
pub struct Part {
    /// Whole, as it was recorded.
    pub stack: Stack,
    pub direct: Amount,
    pub indirect_bytes: u64,
    /// For indirectly lost blocks, the whole stack of the lost block that holds them, if known.
    pub owner: Option<Stack>,
}

impl LossRecord {
    pub fn allocated_in(&self) -> Option<Frame<'_>> {
        let whole = self.parts.first().map_or(&self.stack, |part| &part.stack);
        authorship::own_frames(whole).next()
    }

    pub fn total_bytes(&self) -> u64 {
        self.direct.bytes.saturating_add(self.indirect_bytes)
    }

    /// The suppression to print after it, if `--gen-suppressions` asks for one.
    pub fn generated_suppression(&self, policy: &Policy) -> Option<GeneratedSuppression> {
        policy
            .suppressions
            .generate_for_leak(self.kind, &self.stack)
    }

    /// Adds another record's figures to this one's.
    pub fn absorb(&mut self, other: &Self) {
        self.direct += other.direct;
        self.indirect_bytes = self.indirect_bytes.saturating_add(other.indirect_bytes);
        self.device = self.device.filter(|_| self.device == other.device);
        self.cuda.device_has_other_contexts &= self.cuda.context == other.cuda.context;
    }
}

#[derive(Clone)]
pub struct Section {
    pub space: Space,
    pub allocs: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    /// Smallest first.
    pub records: Vec<LossRecord>,
    /// The part of the reachable blocks that only a heuristic found.
    pub heuristics: BTreeMap<Heuristic, Amount>,
}

impl Section {
    pub(super) fn new(
        space: Space,
        heap: &Heap,
        dump: &Dump,
        stacks: &Stacks,
        policy: &Policy,
    ) -> Self {
        let compared = policy.compared_frames(policy.leak_resolution);
        let mut records: Vec<LossRecord> = Vec::new();
        let mut places = HashMap::with_capacity(heap.records.len());
        let mut heuristics: BTreeMap<Heuristic, Amount> = BTreeMap::new();
        // LeakSanitizer's entries see whole stacks, so they come before the merging.
        let mut matcher = policy.suppressions.matcher(policy.num_callers);
        let parts = heap.records.iter();
        let mut entries: Vec<_> = parts
            .map(|part| {
                let is_hidden = !policy.show_driver_noise
                    && cuda::is_noise(part, stacks, dump.device.is_some());
                is_hidden
                    .then(Suppression::driver_noise)
                    .or_else(|| matcher.by_lsan_entry(stacks.get(part.stack)))
            })
            .collect();
        hide_held(&heap.records, &mut entries);
        let shared_devices = cuda::shared_devices(heap);
        for (part, suppressed) in heap.records.iter().zip(entries) {
            let stack = stacks.get(part.stack);
            let key = (part.kind, part.device, stack.cut(compared).key());
            let place_of = |index| Box::new(stacks.get(index).cut(compared).key());
            let details = &part.cuda;
            let ends = (
                details.owner.map(place_of),
                details.reclaimed_at.map(place_of),
            );
            let details = (details.resource, details.context, details.reclaimed, ends);
            let key = (key, details, suppressed.as_ref().map(Arc::as_ptr));
            let place = *places.entry(key).or_insert_with(|| {
                records.push(LossRecord {
                    number: 0,
                    kind: part.kind,
                    direct: Amount::default(),
                    indirect_bytes: 0,
                    device: part.device,
                    cuda: Cuda::new(
                        &part.cuda,
                        shared_devices.get(&part.device) == Some(&true),
                        |index| stacks.get(index).cut(policy.num_callers.into()),
                    ),
                    stack: stack.cut(policy.num_callers.into()),
                    parts: Vec::with_capacity(1),
                    suppressed,
                });
                records.len() - 1
            });
            let (bytes, blocks) = (part.bytes, part.blocks);
            records[place].direct += Amount { bytes, blocks };
            let owner = part.owner.or(part.cuda.owner);
            records[place].parts.push(Part {
                stack: stack.clone(),
                direct: Amount { bytes, blocks },
                indirect_bytes: part.indirect_bytes,
                owner: owner.map(|index| stacks.get(index).clone()),
            });
            records[place].indirect_bytes += part.indirect_bytes;
            if let (Some(heuristic), Kind::Reachable) = (part.heuristic, part.kind) {
                *heuristics.entry(heuristic).or_default() += Amount { bytes, blocks };
            }
        }
        records.sort_by_key(|record| (record.total_bytes(), record.kind, record.direct.blocks));
        for (record, number) in records.iter_mut().zip(1..) {
            record.number = number;
            if record.suppressed.is_none() {
                record.suppressed = match (space, record.kind) {
                    (Space::Descriptors, Kind::Definite) => matcher.descriptor(&record.stack),
                    (_, kind) => matcher.leak(kind, &record.stack),
                };
            }
        }
        Self {
            space,
            allocs: heap.allocs,
            frees: heap.frees,
            bytes_allocated: heap.bytes_allocated,
            records,
            heuristics,
        }
    }

    pub fn shown<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a LossRecord> {
        let records = self.records.iter();
        records
            .filter(|record| record.suppressed.is_none() && policy.shows(self.space, record.kind))
    }

    pub fn in_use(&self) -> Amount {
        self.sum(|_| true)
    }

    /// What is of this kind and not suppressed.
    pub fn total(&self, kind: Kind) -> Amount {
        self.sum(|record| record.kind == kind && record.suppressed.is_none())
    }

    pub fn suppressed(&self) -> Amount {
        self.sum(|record| record.suppressed.is_some())
    }

    fn sum(&self, counts: impl Fn(&LossRecord) -> bool) -> Amount {
        let mut sum = Amount::default();
        for record in self.records.iter().filter(|record| counts(record)) {
            sum += record.direct;
        }
        sum
    }
}
