//! Notices that something which grew is beginning to be freed. May run inside `free`.
//!
//! That is the last chance to learn what holds it. A search for holders takes as long as a check, so
//! there are only a few, and the number that a run gets depends on nothing but its allocations. They
//! give names, and no verdict rests on them.

use super::history::{Fall, History, RESTARTED};
use super::totals;
use leakshim_schema::Space;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A search takes about as long as an allocation for each live block, and for this many more.
const FIXED_COST: u64 = 20_000;
/// A small program does not have to earn that for its first few searches.
const FREE_SEARCHES: u64 = 3;

static SEARCHES: AtomicU64 = AtomicU64::new(0);
static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);
/// When the last search has been paid for.
static PAID_AT: AtomicU64 = AtomicU64::new(0);

/// Whether to search now, which is then taken as done.
pub(super) fn calls_for_search(history: History<'_>, fall: Fall, space: Space, now: u64) -> bool {
    let restarted = RESTARTED.allocs.load(Relaxed);
    let (run, searched_at) = (now.saturating_sub(restarted), SEARCHED_AT.load(Relaxed));
    let (since, age) = (
        now.saturating_sub(searched_at.max(restarted)),
        history.age(now),
    );
    let is_due = if history.is_climbing(now) {
        // The last search has its holder, unless the site is younger.
        searched_at <= restarted || age < since || since > run / 2
    } else {
        // What many lines added a block each to shows only as an old block that leaves a full heap.
        let peak = totals::peak_allocs(space).unwrap_or(0);
        fall.is_first
            && (16..1 << 16).contains(&run)
            && since > run / 2
            && now.saturating_sub(peak) <= run / 8
    };
    let is_allowed = age >= run / 8 && (now >= PAID_AT.load(Relaxed) || now < FIXED_COST / 4);
    if !is_due || !is_allowed || SEARCHED_AT.swap(now, Relaxed) != searched_at {
        return false;
    }
    let is_free = SEARCHES.fetch_add(1, Relaxed) < FREE_SEARCHES || now < FIXED_COST / 4;
    let cost = now.saturating_sub(totals::releases()) + if is_free { 0 } else { FIXED_COST };
    PAID_AT.store(now + cost * 8, Relaxed);
    true
}
