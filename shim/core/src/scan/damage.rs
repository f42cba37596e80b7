//! Looks at the guards of the blocks that were never freed, and at the free slots. Runs in a check.

use super::blocks::Blocks;
use crate::allocator;
use crate::events::Error;
use crate::heap::guards;
use crate::heap::slot::Place;
use crate::sys::memory::Memory;
use rustc_hash::FxHashMap;
use std::mem::discriminant;

/// One error for each kind of damage and each stack. Every thread must be stopped.
pub fn find(memory: &dyn Memory, blocks: &Blocks) -> Vec<Error> {
    let (mut errors, mut places) = (Vec::<Error>::new(), FxHashMap::default());
    let mut add = |error: Option<Error>| {
        if let Some(error) = error {
            let place = *places
                .entry((discriminant(&error.fault), error.site))
                .or_insert(errors.len());
            match errors.get_mut(place) {
                Some(first) => first.count += 1,
                None => errors.push(error),
            }
        }
    };
    Place::for_each(|place| match place.record.is_live() {
        true if place.is_intact() => {}
        true => add(place.damage(None)),
        false if !place.record.was_used() || place.slot.note().is_some() => {}
        false => add(place.damage_after_free(None)),
    });
    if allocator::has_slabs() {
        blocks.for_each_forwarded(|found| {
            let read = |address| memory.words(address).map(|[word]| word);
            // SAFETY: the block has a record.
            add(unsafe { guards::damage(&found.block, read) }.map(|error| error(None)));
        });
    }
    errors
}
