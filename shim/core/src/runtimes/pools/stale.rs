//! The pointers that were left behind in freed blocks. Safe code; runs under the pools' lock.
//!
//! Memcheck never searches a freed block, so a pool that is annotated for it clears nothing. The
//! shim may not clear it either, as a pool can go on reading it. Nor can the whole block be left out
//! of a check, since its memory may be put to another use without notice. So each pointer is noted,
//! and holds nothing for as long as it stays unchanged, in the same slab and in no live block.
#![forbid(unsafe_code)]

use crate::heap::{Block, records};
use crate::sys::arch::{ADDRESS_BITS, LEAST_PAGE};
use crate::sys::{Span, WORD, peek};
use crate::unwind::SiteId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many words of a block are looked at, and how many are remembered in all.
const MOST_PER_BLOCK: usize = 512;
const MOST: usize = 1 << 20;
/// Where a search has found no slab, none is made again within this many bytes.
const SLABLESS_GRAIN: usize = LEAST_PAGE;

#[derive(Clone, Copy)]
pub struct StaleWord {
    pub value: usize,
    /// The start and the stack of the heap block that it was in, if it was in one.
    pub slab: Option<(usize, SiteId)>,
}

#[derive(Default)]
pub struct Stale {
    /// By their address.
    pub(super) words: FxHashMap<usize, StaleWord>,
    /// What the searches for slabs have found, by the start of each or of a grain that has none.
    slabs: BTreeMap<usize, Option<Block>>,
    /// For the copy of a block, which a small stack has no room for.
    buffer: Vec<usize>,
}

impl Stale {
    /// GObject frees a block before it says so, and another thread may be unmapping it by now.
    pub fn note(&mut self, block: Span) {
        // Such a block is most likely a mapping, which may be a device's.
        if block.start.is_multiple_of(LEAST_PAGE) && block.end.is_multiple_of(LEAST_PAGE) {
            return;
        }
        if self.words.len().max(self.slabs.len()) >= MOST {
            *self = Self::default();
        }
        let start = block.start.next_multiple_of(WORD);
        let count = (block.end.saturating_sub(start) / WORD).min(MOST_PER_BLOCK);
        let (mut contents, mut slab) = (std::mem::take(&mut self.buffer), None);
        contents.resize(count, 0);
        if peek::copy(start, &mut contents).is_some() {
            let words = (start..).step_by(WORD).zip(contents.iter().copied());
            for (address, value) in words.filter(|&(_, value)| may_hold(value)) {
                let slab = *slab.get_or_insert_with(|| self.slab_around(start));
                self.words.insert(address, StaleWord { value, slab });
            }
        }
        self.buffer = contents;
    }

    fn slab_around(&mut self, address: usize) -> Option<(usize, SiteId)> {
        records::may_be_in_block(address).then_some(())?;
        let grain = address - address % SLABLESS_GRAIN;
        let slab = match self.slabs.range(..=address).next_back() {
            Some((&start, None)) if start == grain => None,
            Some((&start, &Some(known)))
                if known.span().contains(&address) && records::find(start) == Some(known) =>
            {
                Some(known)
            }
            _ => {
                let found = records::find_around(address);
                self.slabs
                    .insert(found.map_or(grain, |it| it.address), found);
                found
            }
        };
        slab.map(|it| (it.address, it.site.unscoped()))
    }
}

/// Whether a word can be the address of a block, of malloc's or of a pool's.
fn may_hold(value: usize) -> bool {
    value >> ADDRESS_BITS == 0 && value >> 20 != 0
}
