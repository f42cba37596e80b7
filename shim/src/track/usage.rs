//! The live and peak bytes that the program can ask for. May run anywhere.
//!
//! The driver's spaces are always counted. The host's is counted from the first time that it is
//! asked for, since that takes every thread off the plain hot path.

use super::table::Leaf;
use super::watch::{self, Allocation, Call, Space, Watcher};
use crate::sys::chain::Link;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

#[repr(align(64))]
pub struct Usage {
    live: AtomicIsize,
    peak: AtomicIsize,
}

static USAGES: [Usage; Space::ALL.len()] = [const {
    Usage {
        live: AtomicIsize::new(0),
        peak: AtomicIsize::new(0),
    }
}; Space::ALL.len()];

pub fn of(space: Space) -> &'static Usage {
    &USAGES[space as usize]
}

impl Usage {
    pub fn live(&self) -> usize {
        self.live.load(Relaxed).max(0) as usize
    }

    pub fn peak(&self) -> usize {
        (self.peak.load(Relaxed) as usize).max(self.live())
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.live() as isize, Relaxed);
    }

    #[inline]
    pub(super) fn add(&self, bytes: isize) {
        let live = self.live.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
    }

    pub(super) fn restart_at(&self, bytes: usize) {
        self.live.store(bytes as isize, Relaxed);
        self.reset_peak();
    }
}

/// A host allocation has been refused since the collector last ran for one.
pub(super) static HOST_WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Starts to follow the host's changes. [`count_host`] must come next.
pub fn watch_host() {
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    static LINK: Link<&dyn Watcher> = Link::new(&Host);
    if !IS_WATCHED.swap(true, Relaxed) {
        watch::add(&LINK);
    }
}

/// Adds up the table, which other threads should not be changing. Uses the private heap.
pub fn count_host() {
    let blocks = Leaf::all().into_iter().flat_map(Leaf::blocks);
    of(Space::Host).restart_at(blocks.map(|block| block.size).sum());
}

struct Host;

impl Watcher for Host {
    fn allocated(&self, new: &Allocation) {
        if new.space == Space::Host {
            of(Space::Host).add(new.size as isize);
        }
    }

    fn releasing(&self, old: &Allocation, _: Option<Call>) {
        if old.space == Space::Host {
            of(Space::Host).add(-(old.size as isize));
        }
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        of(new.space).add(new.size as isize - old.size as isize);
    }

    fn failed(&self, space: Space, size: usize, _: crate::unwind::StackId) {
        if space == Space::Host && size as isize > 0 {
            HOST_WAS_REFUSED.store(true, Relaxed);
        }
    }
}
