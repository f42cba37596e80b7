//! Every live block and handle of the driver's. Runs in the driver hooks.

use super::block::{Block, key};
use crate::events::watchers::Allocation;
use crate::ledger::{self, Ledger, Tracked};
use crate::sys::Span;
use crate::unwind::SiteId;
use leakshim_schema::{Resource, Space};

pub static LEDGER: Ledger<Block> = Ledger::new();

/// Ignores all that `value` points to or into. Returns whether there was anything.
pub fn ignore(value: usize) -> bool {
    LEDGER.with(|ledger| {
        let ignore = |block: &mut Block| block.is_ignored = true;
        if let Some(block) = ledger.live.get_mut(&key(Resource::Plain, value)) {
            ignore(block);
            return true;
        }
        let around = ledger.live.values_mut();
        let around = around.filter(|block| block.span().contains(&value));
        around.map(ignore).count() > 0
    })
}

/// The memory that has `address`, and the addresses at which it lies there. It is slow.
pub fn memory_around(address: usize) -> Option<(Span, Allocation)> {
    LEDGER.is_in_use().then_some(())?;
    LEDGER.with(|ledger| {
        let around = ledger.live.values();
        let mut around = around.filter(|block| block.span().contains(&address));
        around.find_map(|block| {
            let memory = match block.resource {
                Resource::Mapping => ledger.live.get(&key(Resource::Physical, block.backing))?,
                _ => block,
            };
            (memory.space().has_bytes()).then(|| (block.span(), memory.allocation()))
        })
    })
}

/// Physical memory or a multicast object now has one more mapping.
pub fn map(mut mapping: Block) {
    let backing = LEDGER.with(|ledger| {
        let physical = ledger
            .live
            .get_mut(&key(Resource::Physical, mapping.backing))?;
        physical.counts.dependents += 1;
        // The size of imported memory shows only here.
        let is_unsized = physical.resource == Resource::Physical && physical.size == 0;
        let unknown = if is_unsized { mapping.size } else { 0 };
        let before = *physical;
        physical.size += unknown;
        ledger.totals[Space::Device as usize].bytes_allocated += unknown as u64;
        Some((before, *physical))
    });
    if let Some((before, after)) = backing {
        mapping.place = after.place;
        if before.size != after.size {
            ledger::announce_release(&before.allocation(), None);
            ledger::announce_allocation(&after.allocation());
        }
    }
    LEDGER.add(mapping);
}

/// The mappings that lie end to end in this range are gone.
pub fn unmap(mut address: usize, size: usize, at: SiteId) {
    let end = address.saturating_add(size);
    while address < end
        && let Some(mapping) = LEDGER.take(key(Resource::Mapping, address), at, None)
    {
        address += mapping.block.size.max(1);
        drop_mapping(mapping.block.backing, at);
    }
}

/// The physical memory with this handle has one mapping less.
pub fn drop_mapping(handle: usize, at: SiteId) {
    LEDGER.drop_dependent(key(Resource::Physical, handle), at);
}
