//! Describes the pools' device and pinned blocks to a check, and takes their bytes out of the slabs.
//! Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::census::{Census, Footprint, Piece};
use crate::runtimes::inventory::{Inventory, Item, MadeFor};
use crate::sys::Span;
use leakshim_schema::{Kind, Resource, Space};
use std::collections::BTreeMap;

/// `inventory` has what the driver handed out, if the shim has seen one.
pub fn add(census: &Census, inventory: Option<Inventory>) -> Option<Inventory> {
    let spaces = Space::ALL.into_iter().filter(|&space| space != Space::Host);
    if spaces.clone().all(|it| census.allocs[it as usize] == 0) {
        return inventory;
    }
    let mut inventory = inventory.unwrap_or_default();
    // The bytes were counted when the slabs were allocated.
    for space in spaces {
        inventory.totals[space as usize].allocs += census.allocs[space as usize];
    }
    let slabs = carve(&mut inventory, Footprint::of(&census.elsewhere));
    for piece in &census.elsewhere {
        let mut item = item(piece);
        let before = slabs.range(..=item.allocation.address).next_back();
        if let Some((_, &(end, slab))) = before
            && item.allocation.address < end
        {
            let slab = &inventory.items[slab];
            (item.device, item.context) = (item.device.or(slab.device), slab.context);
        }
        if piece.unused.is_none() {
            let owner = piece
                .block
                .owner
                .map(|it| it.address..it.address.saturating_add(1));
            let target = owner.unwrap_or(piece.block.span());
            inventory.targets.push((target, inventory.items.len()));
        }
        inventory.items.push(item);
    }
    Some(inventory)
}

fn item(piece: &Piece) -> Item {
    let mut item = Item {
        allocation: piece.block.allocation,
        resource: Resource::PoolBlock,
        device: piece.block.device,
        context: None,
        contents: 0..0,
        worst_kind: match piece.block.is_ignored {
            true => Kind::Reachable,
            false => Kind::Definite,
        },
        made_for: MadeFor::Caller,
        is_host_memory: false,
        reclaimed: None,
    };
    if let Some(unused) = piece.unused {
        make_slab(&mut item, unused);
    }
    item
}

/// A slab that is in use cannot be given back, so it is no leak, whatever its blocks are. Nor need
/// anything point to it: its address may be its first block's.
fn make_slab(item: &mut Item, unused: usize) {
    item.worst_kind = Kind::Reachable;
    if item.allocation.space.has_bytes() {
        (item.resource, item.allocation.size) = (Resource::PoolSlab, unused);
    }
}

/// Turns each item in which blocks lie into a slab. Returns the end and the index of each that is
/// memory, by its start.
fn carve(inventory: &mut Inventory, mut footprint: Footprint) -> BTreeMap<usize, (usize, usize)> {
    let Inventory { items, targets, .. } = inventory;
    let (mut slabs, mut is_slab) = (BTreeMap::new(), vec![false; items.len()]);
    // A target of one byte is a handle. A context's end may have taken the slab from under its
    // blocks, and its address may then have been given out again.
    for of_reclaimed in [false, true] {
        let mut ranges: Vec<&(Span, usize)> = targets.iter().collect();
        ranges
            .retain(|(span, at)| span.len() > 1 && items[*at].reclaimed.is_some() == of_reclaimed);
        ranges.sort_unstable_by_key(|(_, index)| std::cmp::Reverse(*index));
        let mut carved = Vec::new();
        for (span, index) in ranges {
            let item = &mut items[*index];
            let is_memory = item.allocation.space.has_bytes();
            let is_superseded = is_memory && slabs.contains_key(&span.start);
            if let Some(bytes) = footprint.bytes_in(span).filter(|_| !is_superseded) {
                make_slab(item, item.allocation.size.saturating_sub(bytes));
                is_slab[*index] = true;
                if is_memory {
                    slabs.insert(span.start, (span.end, *index));
                    carved.push(span.clone());
                }
            }
        }
        footprint.remove(carved);
    }
    // A pointer to a block must not make its holder the slab's too.
    targets.retain(|(_, index)| !is_slab[*index]);
    slabs
}
