//! Counts the host's live bytes, from the first time that the program asks for them, since counting
//! slows every call. May run inside malloc.

use super::records;
use crate::events::usage;
use crate::events::watchers::{self, Allocation, Call, Space, Watcher};
use crate::sys::append_list::Link;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A host allocation has been refused since the collector last ran for one.
static HOST_WAS_REFUSED: AtomicBool = AtomicBool::new(false);

pub fn was_refused() -> bool {
    HOST_WAS_REFUSED.load(Relaxed)
}

/// The refusal has been dealt with.
pub fn forget_refusal() {
    HOST_WAS_REFUSED.store(false, Relaxed);
}

/// Starts to follow the host's changes. [`count_host`] must come next.
pub fn watch_host() {
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    static LINK: Link<&dyn Watcher> = Link::new(&Host);
    if !IS_WATCHED.swap(true, Relaxed) {
        watchers::add(&LINK);
    }
}

/// Adds up the records, which other threads should not be changing. Uses the private heap.
pub fn count_host() {
    usage::of(Space::Host).restart_at(records::live_bytes());
}

struct Host;

impl Watcher for Host {
    fn sees_pools(&self) -> bool {
        false
    }

    fn allocated(&self, new: &Allocation) {
        if new.space == Space::Host {
            usage::of(Space::Host).add(new.size as isize);
        }
    }

    fn releasing(&self, old: &Allocation, _: Option<Call>) {
        if old.space == Space::Host {
            usage::of(Space::Host).add(-(old.size as isize));
        }
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        usage::of(new.space).add(new.size as isize - old.size as isize);
    }

    fn failed(&self, space: Space, size: usize, _: crate::unwind::SiteId) {
        if space == Space::Host && size as isize > 0 {
            HOST_WAS_REFUSED.store(true, Relaxed);
        }
    }
}
