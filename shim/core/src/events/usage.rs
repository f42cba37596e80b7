//! The live and peak bytes that the program can ask for. May run anywhere.

use super::watchers::Space;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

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
    pub fn add(&self, bytes: isize) {
        let live = self.live.fetch_add(bytes, Relaxed).wrapping_add(bytes);
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
    }

    pub fn restart_at(&self, bytes: usize) {
        self.live.store(bytes as isize, Relaxed);
        self.reset_peak();
    }
}
