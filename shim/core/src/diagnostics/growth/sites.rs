//! What is live from each stack, now and at the peak. May run anywhere.
//!
//! Copying every site's figures at each new peak would be far too slow. So peaks are only numbered. When
//! a site first changes after a peak, it saves the figures that it had until then. A site that has not
//! changed since the last peak still has its figures from that peak.

use super::history::{Bounds, Details, History};
use super::totals::{ARE_PARTIAL, Counter, LEVELS, weight};
use crate::events::watchers::Space;
use crate::sys::sparse::{Lazy, Zeroed};
use crate::unwind::{SiteId, depot};
use leakshim_schema::Amount;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

/// All that most allocations and releases touch, in one cache line.
#[repr(C, align(64))]
struct Counters {
    bytes: Counter,
    blocks: Counter,
    bounds: Bounds,
    peak_number: AtomicU32,
    space: AtomicU8,
}

const CHUNK: usize = 1 << 10;

#[repr(C)]
struct Chunk {
    counters: [Counters; CHUNK],
    /// Bytes and blocks.
    at_peak: [[Counter; 2]; CHUNK],
    details: [Details; CHUNK],
}

// SAFETY: every field is an atomic number or flag.
unsafe impl Zeroed for Chunk {}

/// The unknown stack has a site in each space, and these come first.
const UNKNOWN_SITES: usize = Space::ALL.len();
const CHUNKS: usize = ((1 << SiteId::BITS) + UNKNOWN_SITES).div_ceil(CHUNK);

static SITES: [Lazy<Chunk, 1>; CHUNKS] = [const { Lazy::new() }; CHUNKS];

/// The records of one site.
#[derive(Clone, Copy)]
pub struct Site {
    chunk: &'static Chunk,
    index: usize,
}

/// The figures of one site.
#[derive(Clone, Copy)]
pub struct Live {
    pub space: Space,
    pub site: SiteId,
    pub amount: Amount,
}

impl Live {
    pub const NONE: Self = Self {
        space: Space::Host,
        site: SiteId::UNKNOWN,
        amount: Amount {
            bytes: 0,
            blocks: 0,
        },
    };
}

/// A race between threads can leave a figure below zero for a moment.
#[inline(always)]
fn amount(bytes: i64, blocks: i64) -> Amount {
    Amount {
        bytes: bytes.max(0) as u64,
        blocks: blocks.max(0) as u64,
    }
}

impl Site {
    #[inline(always)]
    pub(super) fn at(index: usize) -> Option<Self> {
        let [chunk] = SITES.get(index / CHUNK)?.get()?;
        Some(Self { chunk, index })
    }

    /// A host site, unless it needs the care of [`Self::of`].
    #[inline(always)]
    pub(super) fn known(site: SiteId) -> Option<Self> {
        (site.0 != SiteId::UNKNOWN.0).then(|| Self::at(site.0 as usize + UNKNOWN_SITES))?
    }

    #[inline(always)]
    pub(super) fn of(space: Space, site: SiteId) -> Option<Self> {
        let index = match site.unscoped() {
            SiteId::UNKNOWN => space as usize,
            known => known.0 as usize + UNKNOWN_SITES,
        };
        let Some([chunk]) = SITES[index / CHUNK].get_or_map() else {
            ARE_PARTIAL.store(true, Relaxed);
            return None;
        };
        let site = Self { chunk, index };
        if space != Space::Host {
            site.counters().space.store(space as u8, Relaxed);
        }
        Some(site)
    }

    pub(super) fn index(self) -> usize {
        self.index
    }

    #[inline(always)]
    fn counters(self) -> &'static Counters {
        &self.chunk.counters[self.index % CHUNK]
    }

    #[inline(always)]
    pub(super) fn bounds(self) -> &'static Bounds {
        &self.counters().bounds
    }

    #[inline(always)]
    pub(super) fn history(self) -> History<'static> {
        History(self.bounds(), &self.chunk.details[self.index % CHUNK])
    }

    /// Returns the new weight.
    #[inline(always)]
    pub(super) fn change<const IS_SHARED: bool>(
        self,
        peak_number: u32,
        bytes: i64,
        blocks: i64,
    ) -> u64 {
        let counters = self.counters();
        let old_bytes = counters.bytes.add::<IS_SHARED>(bytes);
        let old_blocks = counters.blocks.add::<IS_SHARED>(blocks);
        if counters.peak_number.load(Relaxed) != peak_number {
            counters.peak_number.store(peak_number, Relaxed);
            let [bytes, blocks] = &self.chunk.at_peak[self.index % CHUNK];
            bytes.set(old_bytes);
            blocks.set(old_blocks);
        }
        let level = old_bytes + bytes + old_blocks + blocks;
        (if IS_SHARED { level.max(0) } else { level }) as u64
    }

    pub fn space(self) -> Space {
        Space::ALL[usize::from(self.counters().space.load(Relaxed)) % Space::ALL.len()]
    }

    #[inline(always)]
    pub fn now(self) -> Amount {
        amount(self.counters().bytes.get(), self.counters().blocks.get())
    }

    pub fn at_peak(self) -> Amount {
        let last_peak = LEVELS[self.space() as usize].peak_number.load(Relaxed);
        let [bytes, blocks] = &self.chunk.at_peak[self.index % CHUNK];
        match self.counters().peak_number.load(Relaxed) == last_peak {
            true => amount(bytes.get(), blocks.get()),
            false => self.now(),
        }
    }

    pub fn with(self, amount: Amount) -> Live {
        Live {
            space: self.space(),
            site: SiteId::of_stack(self.index.saturating_sub(UNKNOWN_SITES) as u32),
            amount,
        }
    }
}

/// Every site that may have been used.
pub fn all() -> impl Iterator<Item = Site> {
    let count = depot::next_id().0 as usize + UNKNOWN_SITES;
    let chunks = SITES.iter().zip((0..count).step_by(CHUNK));
    let chunks = chunks.filter_map(|(chunk, first)| Some((&chunk.get()?[0], first)));
    chunks.flat_map(move |(chunk, first)| {
        (first..count.min(first + CHUNK)).map(move |index| Site { chunk, index })
    })
}

/// The part of [`TopSites::largest`] that each space gets: 16 entries for the host, 8 for the device,
/// and 4 each for the others. With one list for all, large blocks would crowd out every handle.
const PLACES: [usize; Space::ALL.len() + 1] = {
    let (mut places, mut space) = ([0; _], 0);
    while space < Space::ALL.len() {
        places[space + 1] = places[space] + if space < 2 { 16 >> space } else { 4 };
        space += 1;
    }
    places
};

/// The totals of the spaces, and their largest sites. It needs no heap.
#[derive(Clone, Copy)]
pub struct TopSites {
    pub totals: [Amount; Space::ALL.len()],
    /// By space, each largest first and filled up with [`Live::NONE`].
    pub largest: [Live; PLACES[Space::ALL.len()]],
}

impl TopSites {
    pub const EMPTY: Self = Self {
        totals: [Live::NONE.amount; Space::ALL.len()],
        largest: [Live::NONE; _],
    };

    /// Fills in an empty list, for one space or for all.
    pub fn take(&mut self, only: Option<Space>) {
        let live = all().filter(|site| site.counters().blocks.get() > 0);
        live.for_each(|site| {
            let (space, amount) = (site.space(), site.now());
            if only.is_some_and(|only| only != space) {
                return;
            }
            self.totals[space as usize] += amount;
            let is_smaller = |other: &Live| weight(other.amount) < weight(amount);
            let largest = &mut self.largest[PLACES[space as usize]..PLACES[space as usize + 1]];
            if largest.last().is_some_and(is_smaller) {
                let place = largest.partition_point(|other| !is_smaller(other));
                largest[place..].rotate_right(1);
                largest[place] = site.with(amount);
            }
        });
    }
}
