//! Notices that two roots lead into one list or tree. Safe code; runs in a check.
//!
//! A search that sets out from `head` and `tail` at once gives each a half of the list, which would
//! make two holders of one. The halves meet where a node points to its like in the other half.
#![forbid(unsafe_code)]

use super::paths::{Parent, Paths};
use crate::heap::Block;
use crate::scan::sites::Sites;
use rustc_hash::FxHashMap;

const RECENT: usize = 1 << 10;
const MOST_ENTRANCES: usize = 1 << 12;

/// The steps of the blocks at which a meeting is likely.
pub(super) struct Meetings {
    /// Some of the latest, by a hash of their address.
    recent: Vec<(usize, u32)>,
    /// Those that a root points to.
    entrances: FxHashMap<usize, u32>,
}

impl Default for Meetings {
    fn default() -> Self {
        Self {
            recent: vec![(0, 0); RECENT],
            entrances: FxHashMap::default(),
        }
    }
}

impl Meetings {
    #[inline(always)]
    pub fn remember(&mut self, address: usize, parent: Parent, step: Parent) {
        let Parent::Step(step) = step else {
            return;
        };
        self.recent[(address >> 4) % RECENT] = (address, step);
        if matches!(parent, Parent::Root(_)) && self.entrances.len() < MOST_ENTRANCES {
            self.entrances.insert(address, step);
        }
    }

    /// A block of the step `from` points to one that has been reached already.
    #[inline(always)]
    pub fn meet(&self, from: u32, block: &Block, paths: &mut Paths, sites: &Sites) {
        let ours = paths.live(from);
        if ours.amount.bytes != ours.amount.blocks.wrapping_mul(block.size as u64) {
            return;
        }
        let (address, step) = self.recent[(block.address >> 4) % RECENT];
        let known = (address == block.address).then_some(step);
        let Some(theirs) = known.or_else(|| self.entrances.get(&block.address).copied()) else {
            return;
        };
        let call_site = |site| sites.node(site).map(|node| node.call_site());
        if paths.are_apart(from, theirs) && call_site(ours.site) == call_site(block.site) {
            paths.join(from, theirs);
        }
    }
}
