//! Lets a history follow a buffer that is enlarged from one stack after another. May run anywhere.
//!
//! A vector that many lines append to has one block at a time, each from another site, and so no
//! site would ever be seen to grow. `realloc` says which block replaces which. For C++ it is
//! inferred: a site's only block is freed just after another site got a somewhat larger one.

use super::sites::Site;
use super::totals::weight;
use leakshim_schema::Space;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// Between the two, a container constructs its new element, which may allocate this often.
const MOST_IN_BETWEEN: u64 = 64;

/// The indices of the latest sites that reached a new high with one block.
static CANDIDATES: [AtomicU32; 16] = [const { AtomicU32::new(0) }; 16];
static NEXT: AtomicU32 = AtomicU32::new(0);
static NOMINATED_AT: AtomicU64 = AtomicU64::new(0);

pub(super) fn nominate(site: Site, now: u64) {
    NOMINATED_AT.store(now, Relaxed);
    let next = NEXT.load(Relaxed);
    NEXT.store(next.wrapping_add(1), Relaxed);
    CANDIDATES[next as usize % CANDIDATES.len()].store(site.index() as u32, Relaxed);
}

/// The site whose block replaces the last one of `emptied`, which had this weight.
pub(super) fn find(emptied: Site, replaced: u64, space: Space, now: u64) -> Option<Site> {
    let rest = emptied.history().rest(now).min(MOST_IN_BETWEEN);
    (now.saturating_sub(NOMINATED_AT.load(Relaxed)) < rest).then_some(())?;
    let sites = CANDIDATES.iter();
    let sites = sites.filter_map(|index| Site::at(index.load(Relaxed) as usize));
    let fits = |site: &Site| {
        let live = site.now();
        live.blocks == 1
            && (replaced + 1..=replaced.saturating_mul(5) / 2).contains(&weight(live))
            && site.history().rest(now) < rest
            && site.space() == space
    };
    // Most containers double.
    sites
        .filter(fits)
        .min_by_key(|site| weight(site.now()).abs_diff(replaced * 2))
}
