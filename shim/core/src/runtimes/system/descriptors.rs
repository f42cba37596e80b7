//! Who opened each file descriptor, under `LEAKSHIM_TRACK_FDS`. Runs in the descriptor hooks, at
//! start-up and in a forked child.

use super::record::{Detail, LEDGER, OpenedBy, Record};
use crate::config;
use crate::events::watchers::Space;
use crate::ledger::{self, Tracked};
use crate::sys::descriptors;
use crate::sys::file::Status;
use crate::unwind::SiteId;
use std::ops::RangeInclusive;

pub fn opened(number: usize, by: OpenedBy, site: SiteId) {
    // `dup2` closes without being asked, and so may a call that the shim does not see.
    closing(number..=number);
    let Ok(Status { identity, .. }) = Status::of_descriptor(number) else {
        return;
    };
    let detail = Detail::Descriptor { identity, by };
    let record = Record::new(Space::Descriptors, number..number, site, detail);
    match is_announced(&record) {
        true => LEDGER.add(record),
        false => _ = LEDGER.with(|all| all.live.insert(record.key(), record)),
    }
}

/// Whether the watchers hear of it, and the totals count it.
fn is_announced(record: &Record) -> bool {
    matches!(record.detail, Detail::Descriptor { by, .. } if by == OpenedBy::Program)
}

/// Comes before the call, as afterwards a number may already be another thread's.
pub fn closing(numbers: RangeInclusive<usize>) {
    let closed: Vec<Record> = LEDGER.with(|all| match numbers.start() == numbers.end() {
        true => Vec::from_iter(all.live.remove(&(Space::Descriptors, *numbers.start()))),
        false => {
            let is_closed = |&(space, number): &_, _: &mut _| {
                space == Space::Descriptors && numbers.contains(&number)
            };
            let closed = all.live.extract_if(is_closed);
            closed.map(|(_, record)| record).collect()
        }
    });
    for record in closed.iter().filter(|record| is_announced(record)) {
        ledger::announce_release(&record.allocation, None);
    }
}

/// All that is open now is the parent's.
pub fn note_inherited() {
    if config::get().track_fds {
        for number in descriptors::numbers().unwrap_or_default() {
            opened(number, OpenedBy::Parent, SiteId::UNKNOWN);
        }
    }
}
