//! What is live from each stack, now and at the peak. May run anywhere.
//!
//! Copying every site's figures at each new peak would be far too slow. So peaks are only numbered. When
//! a site first changes after a peak, it saves the figures that it had until then. A site that has not
//! changed since the last peak still has its figures from that peak.

use super::history::HistoryId;
use super::totals::{ARE_PARTIAL, Counter, LEVELS, weight};
use crate::events::watchers::Space;
use crate::sys::sparse::{Lazy, Zeroed};
use crate::unwind::{SiteId, depot};
use leakshim_schema::Amount;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

pub struct Counters {
    bytes: Counter,
    blocks: Counter,
    bytes_at_peak: Counter,
    blocks_at_peak: Counter,
    peak_number: AtomicU32,
    pub(super) history: HistoryId,
    space: AtomicU8,
}

// SAFETY: every field is an atomic number.
unsafe impl Zeroed for Counters {}

const CHUNK: usize = 1 << 12;
/// The unknown stack has a site in each space, and these come first.
const UNKNOWN_SITES: usize = Space::ALL.len();
const CHUNKS: usize = ((1 << SiteId::BITS) + UNKNOWN_SITES).div_ceil(CHUNK);

static SITES: [Lazy<Counters, CHUNK>; CHUNKS] = [const { Lazy::new() }; CHUNKS];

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

impl Counters {
    #[inline(always)]
    pub(super) fn of(space: Space, site: SiteId) -> Option<&'static Self> {
        let index = match site.unscoped() {
            SiteId::UNKNOWN => space as usize,
            known => known.0 as usize + UNKNOWN_SITES,
        };
        let Some(chunk) = SITES[index / CHUNK].get_or_map() else {
            ARE_PARTIAL.store(true, Relaxed);
            return None;
        };
        let counters = &chunk[index % CHUNK];
        if space != Space::Host {
            counters.space.store(space as u8, Relaxed);
        }
        Some(counters)
    }

    /// Returns what was live before.
    #[inline(always)]
    pub(super) fn change<const IS_SHARED: bool>(
        &self,
        peak_number: u32,
        bytes: i64,
        blocks: i64,
    ) -> Amount {
        let bytes = self.bytes.add::<IS_SHARED>(bytes);
        let blocks = self.blocks.add::<IS_SHARED>(blocks);
        if self.peak_number.load(Relaxed) != peak_number {
            self.peak_number.store(peak_number, Relaxed);
            self.bytes_at_peak.set(bytes);
            self.blocks_at_peak.set(blocks);
        }
        amount(bytes, blocks)
    }

    pub fn space(&self) -> Space {
        Space::ALL[usize::from(self.space.load(Relaxed)) % Space::ALL.len()]
    }

    #[inline(always)]
    pub fn now(&self) -> Amount {
        amount(self.bytes.get(), self.blocks.get())
    }

    pub fn at_peak(&self) -> Amount {
        let last_peak = LEVELS[self.space() as usize].peak_number.load(Relaxed);
        match self.peak_number.load(Relaxed) == last_peak {
            true => amount(self.bytes_at_peak.get(), self.blocks_at_peak.get()),
            false => self.now(),
        }
    }
}

/// Every site that may have been used.
pub fn all() -> impl Iterator<Item = (SiteId, &'static Counters)> {
    let count = depot::next_id().0 as usize + UNKNOWN_SITES;
    let chunks = SITES.iter().zip((0..count).step_by(CHUNK));
    let chunks = chunks.filter_map(|(chunk, first)| Some((chunk.get()?, first)));
    chunks.flat_map(move |(chunk, first)| {
        let site = |index: usize| SiteId::of_stack(index.saturating_sub(UNKNOWN_SITES) as u32);
        (first..count).map(site).zip(chunk)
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
        all().for_each(|(site, counters)| {
            let (space, amount) = (counters.space(), counters.now());
            if amount.blocks == 0 || only.is_some_and(|only| only != space) {
                return;
            }
            self.totals[space as usize] += amount;
            let is_smaller = |other: &Live| weight(other.amount) < weight(amount);
            let largest = &mut self.largest[PLACES[space as usize]..PLACES[space as usize + 1]];
            if largest.last().is_some_and(is_smaller) {
                let place = largest.partition_point(|other| !is_smaller(other));
                largest[place..].rotate_right(1);
                largest[place] = Live {
                    space,
                    site,
                    amount,
                };
            }
        });
    }
}
