//! The moments at which a heap passed its limit or a request failed. May run inside malloc, and
//! needs no memory unless the request was a pool's, since there may be none left.

use super::sites::{Live, TopSites};
use super::timeline;
use super::totals::weight;
use crate::events::watchers::Space;
use crate::runtimes::pools;
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::SiteId;
use leakshim_schema::{Moment, PressureEvent};
use std::cmp::Reverse;

/// A limit rises by 40% each time, so the 128 entries that failures leave free take it past any memory.
const MOST_EVENTS: usize = 192;
const MOST_FAILURES: usize = 64;

#[derive(Clone, Copy)]
pub struct Pressure {
    pub event: PressureEvent,
    pub space: Space,
    pub size: usize,
    pub site: SiteId,
    pub count: u64,
    pub at: Moment,
    pub top_sites: TopSites,
}

static EVENTS: Lock<[Option<Pressure>; MOST_EVENTS]> = Lock::new([None; MOST_EVENTS]);

pub fn lock() -> &'static RawLock {
    EVENTS.raw()
}

#[cold]
pub fn note(event: PressureEvent, space: Space, size: usize, site: SiteId) {
    note_with(event, space, size, site, |top| top.take(Some(space)));
}

/// A pool has refused a request. The pools' own records tell what is live, so this needs no
/// `--growth`.
#[cold]
pub fn note_pool_failure(space: Space, size: usize, site: SiteId) {
    if !lock::may_record() {
        return;
    }
    let live = |(site, amount)| Live {
        space,
        site,
        amount,
    };
    let mut sites = Vec::from_iter(pools::live_by_site(space).into_iter().map(live));
    sites.sort_unstable_by_key(|live| (Reverse(weight(live.amount)), live.site));
    note_with(PressureEvent::Failed, space, size, site, |top| {
        (sites.iter()).for_each(|live| top.totals[space as usize] += live.amount);
        (top.largest.iter_mut().zip(&sites)).for_each(|(place, live)| *place = *live);
    });
}

fn note_with(
    event: PressureEvent,
    space: Space,
    size: usize,
    site: SiteId,
    fill: impl FnOnce(&mut TopSites),
) {
    if !lock::may_lock() {
        return;
    }
    let mut events = EVENTS.lock();
    let is_failure = |event| !matches!(event, PressureEvent::PassedLimit { .. });
    if is_failure(event) {
        let mut failures = 0;
        for earlier in events
            .iter_mut()
            .flatten()
            .filter(|earlier| is_failure(earlier.event))
        {
            if (earlier.event, earlier.space, earlier.site.0) == (event, space, site.0) {
                earlier.count += 1;
                return;
            }
            failures += 1;
        }
        if failures == MOST_FAILURES {
            return;
        }
    }
    if let Some(place) = events.iter_mut().find(|place| place.is_none()) {
        // The clocks run only if allocations are being counted.
        let at = Some(timeline::now()).filter(|now| now.allocs > 0);
        let (count, at, top_sites) = (1, at.unwrap_or_default(), TopSites::EMPTY);
        let new = place.insert(Pressure {
            event,
            space,
            size,
            site,
            count,
            at,
            top_sites,
        });
        fill(&mut new.top_sites);
    }
}

/// For a check. Empty if it could not freeze the list.
pub fn all() -> Vec<Pressure> {
    let events = EVENTS.frozen();
    events
        .map(|events| events.iter().flatten().copied().collect())
        .unwrap_or_default()
}
