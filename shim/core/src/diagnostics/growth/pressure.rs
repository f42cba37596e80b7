//! The moments at which a heap passed its limit or a request failed. May run inside malloc, and
//! needs no memory, since there may be none left.

use super::sites::TopSites;
use super::timeline;
use crate::events::watchers::Space;
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::SiteId;
use leakshim_schema::{Moment, PressureEvent};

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
        let (count, at, top_sites) = (1, timeline::now(), TopSites::EMPTY);
        let new = place.insert(Pressure {
            event,
            space,
            size,
            site,
            count,
            at,
            top_sites,
        });
        new.top_sites.take(Some(space));
    }
}

/// For a check. Empty if it could not freeze the list.
pub fn all() -> Vec<Pressure> {
    let events = EVENTS.frozen();
    events
        .map(|events| events.iter().flatten().copied().collect())
        .unwrap_or_default()
}
