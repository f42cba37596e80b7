//! Makes what the program has asked us to ignore reachable. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Blocks, Reachability};
use super::flood_fill::FloodFill;
use super::roots;
use crate::heap::ignored::{self, ARE_PARTIAL, Flags};
use crate::heap::{alias, records};
use crate::sys::memory::Memory;
use crate::sys::spans;
use std::sync::atomic::Ordering::Relaxed;

/// Comes before the roots are traced. As in LeakSanitizer, any pointer into a block will do.
pub(super) fn flood_from(flood: &mut FloodFill<'_>, memory: &dyn Memory, blocks: &Blocks) {
    let claim = |found: &BlockRef| {
        let is_new = found.reachability() == Reachability::Unreached;
        if is_new {
            found.set(Reachability::Reachable);
        }
        is_new
    };
    // The flag at the address of a pool's block is its slab's.
    let has_flag = |found: &BlockRef, is_set: bool| {
        records::is_flagged(found.block.address) == is_set && !blocks.pooled().has(&found.block)
    };
    match Flags::now() {
        Flags::Unused => {}
        Flags::Ignored | Flags::Settling => blocks.for_each(|found| {
            if has_flag(&found, true) && claim(&found) {
                flood.add_block(&found.block);
                flood.follow(|_, found| claim(found));
            }
        }),
        Flags::Lost => blocks.for_each(|found| {
            if has_flag(&found, false) {
                claim(&found);
            }
        }),
    }
    for region in ignored::regions().unwrap_or_default() {
        let mappings = memory.mappings().iter();
        let parts = mappings
            .filter(|mapping| roots::may_hold_pointers(mapping))
            .map(|mapping| spans::overlap(&mapping.span, &region));
        for part in parts.filter(|part| !part.is_empty()) {
            flood.add_spans(&memory.written_parts(part));
        }
        flood.follow(|_, found| claim(found));
    }
}

/// Comes after the verdicts, and makes them final if the program has asked for that.
pub fn conclude(blocks: &Blocks, incomplete: &mut Vec<String>, notes: &mut Vec<String>) {
    if ignored::regions().is_none() {
        incomplete.push("the process ended while it was changing its root regions".into());
    }
    if Flags::now() == Flags::Settling {
        settle(blocks);
    }
    if Flags::now() == Flags::Lost {
        let note = "the program called __lsan_do_leak_check, and host blocks that were not lost \
                    by then count as reachable";
        notes.push(note.into());
    }
    if ARE_PARTIAL.load(Relaxed) {
        let note = "the program asked to ignore blocks from more stacks than there is room for, \
                    so some are not ignored";
        notes.push(note.into());
    }
}

fn settle(blocks: &Blocks) {
    let is_lost = |found: &BlockRef| {
        matches!(
            found.reachability(),
            Reachability::Definite | Reachability::Indirect
        )
    };
    // A lost block that could not be flagged would pass as reachable.
    let mut has_room = true;
    blocks.for_each(|found| has_room &= !is_lost(&found) || alias::of(found.block.site).is_some());
    if has_room {
        blocks.for_each(|found| _ = records::set_flag(&found.block, is_lost(&found)));
        Flags::Lost.reach();
    }
}
