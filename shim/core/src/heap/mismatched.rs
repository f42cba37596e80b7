//! Keeps the words of blocks that were released in the wrong way. `delete` through a base class
//! without a virtual destructor is such a release, and what the object held is lost with it. The
//! check looks the words up, so that the leak and the error can be reported as one fault.
//!
//! May run inside malloc. The list may be read anywhere.

use super::Block;
use crate::sys::append_list::{AppendList, Link};
use crate::sys::arch::LEAST_PAGE;
use crate::sys::{WORD, peek};
use crate::unwind::SiteId;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How much is read of one block, and kept of all together.
const MAX_WORDS_EACH: usize = 2048;
const MAX_WORDS: usize = 1 << 20;

pub struct Contents {
    pub allocated_at: SiteId,
    pub freed_at: SiteId,
    /// They lie in the shim's own heap, and so hold nothing.
    pub words: Box<[usize]>,
}

static KEPT: AppendList<Contents> = AppendList::new();
static WORDS_KEPT: AtomicUsize = AtomicUsize::new(0);

/// `occurrence` counts this error from 1. Most repeats hold blocks from the same stacks, so only a
/// sample of them is read.
pub(super) fn remember(block: &Block, freed_at: SiteId, occurrence: u64) {
    if occurrence > 32 && !occurrence.is_power_of_two() || WORDS_KEPT.load(Relaxed) > MAX_WORDS {
        return;
    }
    let mut words = vec![0; (block.size / WORD).min(MAX_WORDS_EACH)];
    if peek::copy(block.address, &mut words).is_some() {
        words.retain(|&word| word >= LEAST_PAGE);
        WORDS_KEPT.fetch_add(words.len(), Relaxed);
        KEPT.push(Box::leak(Box::new(Link::new(Contents {
            allocated_at: block.site,
            freed_at,
            words: words.into(),
        }))));
    }
}

pub fn all() -> impl Iterator<Item = &'static Contents> {
    KEPT.iter()
}
