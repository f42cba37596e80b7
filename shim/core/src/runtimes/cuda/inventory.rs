//! Describes the driver's blocks and handles to a check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::block::{Block, is_index};
use super::guards::quarantine;
use super::guards::unchecked::{self, SkipReason};
use super::records::LEDGER;
use super::sparse_arrays;
use crate::ledger::Tracked;
use crate::runtimes::inventory::{Inventory, Item, MadeFor, Reclaimed, Severity, UncheckedBuffers};
use crate::sys::Span;
use leakshim_schema::{Kind, Resource};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// `None` if the check could not freeze all the records.
pub fn take() -> Option<Inventory> {
    let (blocks, items, totals) = LEDGER.read_frozen(|ledger| {
        let reclaimed = ledger.reclaimed.iter().map(|old| {
            let (at, pointers) = (old.at, old.pointers.clone());
            (
                old.block,
                item(&old.block, Some(Reclaimed { at, pointers })),
            )
        });
        let live = ledger.blocks().map(|block| (block, item(&block, None)));
        let (blocks, items): (Vec<Block>, Vec<Item>) = reclaimed.chain(live).unzip();
        (blocks, items, ledger.totals)
    })?;
    let live = blocks
        .iter()
        .zip(&items)
        .filter(|(_, item)| item.reclaimed.is_none());
    Some(Inventory {
        targets: targets(&blocks, &sparse_arrays::backings()?),
        unchecked: unchecked_buffers(live.map(|(block, _)| *block))?,
        items,
        totals,
    })
}

fn item(block: &Block, reclaimed: Option<Reclaimed>) -> Item {
    let is_readable = block.is_host_readable() && reclaimed.is_none();
    Item {
        allocation: block.allocation(),
        resource: block.resource,
        device: block.place.device.map(u32::from),
        context: Some(block.place.context).filter(|&number| number != 0),
        contents: if is_readable { block.span() } else { 0..0 },
        worst_kind: match block.resource {
            // The device's number is all that it takes to release it.
            Resource::PrimaryContext => Kind::Reachable,
            _ if block.is_ignored => Kind::Reachable,
            resource if is_index(resource) => Kind::Possible,
            _ => Kind::Definite,
        },
        made_for: match block.resource {
            Resource::PrimaryContext => MadeFor::Driver,
            Resource::Context | Resource::Module | Resource::Library => MadeFor::Runtime,
            _ => MadeFor::Caller,
        },
        is_host_memory: block.resource == Resource::Registered,
        reclaimed,
    }
}

/// The values from which each block can be released. `array_backings` pairs each sparse array with
/// the physical memory that is mapped into it.
fn targets(blocks: &[Block], array_backings: &BTreeSet<(usize, usize)>) -> Vec<(Span, usize)> {
    let indexed = || blocks.iter().zip(0..);
    let all = |resource| indexed().filter(move |(block, _)| block.resource == resource);
    let exactly = |value: usize| value..value + 1;

    // The handle of released physical memory means nothing any more, and every process has words
    // that equal a small index.
    let named =
        indexed().filter(|(block, _)| block.counts.references > 0 && !is_index(block.resource));
    let mut targets: Vec<_> = named.map(|(block, index)| (block.span(), index)).collect();

    let physicals = all(Resource::Physical).chain(all(Resource::Multicast));
    let physicals: FxHashMap<usize, usize> = physicals
        .map(|(block, index)| (block.value, index))
        .collect();
    for (array, physical) in array_backings {
        targets.extend(
            physicals
                .get(physical)
                .map(|&index| (exactly(*array), index)),
        );
    }

    // A reservation, its mappings and their physical memory can all be released from one address.
    let reservations = all(Resource::Reservation).map(|pair| (pair.0.value, pair));
    let reservations: BTreeMap<usize, (&Block, usize)> = reservations.collect();
    for (mapping, index) in all(Resource::Mapping) {
        let physical = physicals.get(&mapping.backing).copied();
        targets.extend(physical.map(|physical| (mapping.span(), physical)));
        if let Some((_, &(range, outer))) = reservations.range(..=mapping.value).next_back()
            && range.span().contains(&mapping.value)
        {
            targets.push((exactly(mapping.value), outer));
            let inner = physical.into_iter().chain([index]);
            targets.extend(inner.map(|inner| (exactly(range.value), inner)));
        }
    }
    targets
}

/// The buffers that were left unchecked, and those that still await their turn.
fn unchecked_buffers(live: impl Iterator<Item = Block>) -> Option<Vec<UncheckedBuffers>> {
    let mut counts = unchecked::all()?;
    for block in live
        .filter(Block::awaits_check)
        .chain(quarantine::blocks()?)
    {
        *counts.entry((block.site, SkipReason::Pending)).or_default() += 1;
    }
    let all = counts
        .into_iter()
        .map(|((site, reason), blocks)| UncheckedBuffers {
            site,
            blocks,
            reason: reason.reason(),
            severity: match reason {
                SkipReason::Capture | SkipReason::NoRoom => Severity::Expected,
                SkipReason::Pending => Severity::Pending,
                SkipReason::Unsupported | SkipReason::Driver(_) => Severity::Failure,
            },
        });
    Some(all.collect())
}
