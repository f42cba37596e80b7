//! Takes a snapshot whenever a heap passes its limit, which then rises. Runs inside malloc, and in
//! the hooks that allocate device memory.

use super::check::{self, Requester};
use crate::diagnostics::growth::{pressure, totals};
use crate::events::watchers::{self, Allocation, Space, Watcher};
use crate::sys::append_list::Link;
use crate::sys::lock;
use leakshim_schema::{PressureEvent, Reason};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// By space. Pinned memory and handles have none.
static LIMITS: [AtomicU64; Space::ALL.len()] =
    [const { AtomicU64::new(u64::MAX) }; Space::ALL.len()];

pub fn start(limit: u64) {
    static LINK: Link<&dyn Watcher> = Link::new(&SoftMax);
    for space in [Space::Host, Space::Device] {
        LIMITS[space as usize].store(limit, Relaxed);
    }
    watchers::add(&LINK);
}

struct SoftMax;

impl Watcher for SoftMax {
    fn allocated(&self, new: &Allocation) {
        let (limit, total) = (
            LIMITS[new.space as usize].load(Relaxed),
            totals::total(new.space),
        );
        if total > limit {
            raise_and_snapshot(new, limit, total);
        }
    }

    fn resized(&self, _: &Allocation, new: &Allocation) {
        self.allocated(new);
    }
}

#[cold]
fn raise_and_snapshot(new: &Allocation, limit: u64, total: u64) {
    // One huge block must not cost a snapshot for each step that it jumps.
    let mut raised_to = limit;
    while raised_to < total {
        raised_to = raised_to.saturating_add((raised_to.saturating_mul(2) / 5).max(1));
    }
    let raise = || LIMITS[new.space as usize].compare_exchange(limit, raised_to, Relaxed, Relaxed);
    if lock::may_lock() && raise().is_ok() {
        let (space, event) = (new.space, PressureEvent::PassedLimit { limit, raised_to });
        pressure::note(event, space, new.size, new.site);
        // The last dump has the event even if this snapshot cannot be taken.
        let _ = check::snapshot(
            &Reason::SoftMax { space, limit },
            Requester::Allocating(new.address),
            &|_| {},
        );
    }
}
