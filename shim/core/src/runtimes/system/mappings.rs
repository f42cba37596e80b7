//! The program's own mappings, which it may unmap in any pieces. Runs in the mapping hooks, and so
//! perhaps inside an allocator that the shim does not know.

use super::record::{Detail, LEDGER, Record};
use crate::events::watchers::{self, Call, Space};
use crate::ledger::{self, Tracked};
use crate::sys::Span;
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::SiteId;
use std::collections::BTreeMap;

/// The ledger's mappings in order: from each start to the end. They do not overlap.
type Ranges = BTreeMap<usize, usize>;

static RANGES: Lock<Ranges> = Lock::new(BTreeMap::new());

pub(super) fn lock() -> &'static RawLock {
    RANGES.raw()
}

pub(super) fn abandon() {
    RANGES.abandon(Ranges::new());
}

/// A mapping as it was, and what is left of it on either side of a hole.
pub struct Cut {
    was: Record,
    left: [Option<Record>; 2],
}

/// Takes `hole` out of the last range that it touches. Returns that range and what is left of it.
fn cut_last(ranges: &mut Ranges, hole: &Span) -> Option<(usize, [Option<Span>; 2])> {
    let (&start, &end) = ranges.range(..hole.end).next_back()?;
    (end > hole.start && !hole.is_empty()).then_some(())?;
    ranges.remove(&start);
    let left = [start..hole.start, hole.end..end].map(|part| (!part.is_empty()).then_some(part));
    ranges.extend(left.iter().flatten().map(|part| (part.start, part.end)));
    Some((start, left))
}

/// The same for the records. The watchers have yet to be told.
fn cut_one(hole: &Span) -> Option<Cut> {
    let mut ranges = RANGES.lock();
    let (start, left) = cut_last(&mut ranges, hole)?;
    LEDGER.with(|all| {
        let was = all.live.remove(&(Space::Mappings, start))?;
        let left = left.map(|part| part.map(|part| was.part(part)));
        all.live
            .extend(left.iter().flatten().map(|part| (part.key(), *part)));
        all.totals[Space::Mappings as usize].allocs += u64::from(left.iter().all(Option::is_some));
        Some(Cut { was, left })
    })
}

impl Cut {
    fn announce(&self, call: Option<Call>) {
        let mut left = self.left.iter().flatten();
        match left.next() {
            Some(first) => watchers::each(|it| it.resized(&self.was.allocation, &first.allocation)),
            None => ledger::announce_release(&self.was.allocation, call),
        }
        left.for_each(|second| ledger::announce_allocation(&second.allocation));
    }
}

/// Enters the record, and tells no watcher.
fn insert(record: Record, is_counted: bool) {
    let mut ranges = RANGES.lock();
    ranges.insert(record.span().start, record.span().end);
    LEDGER.with(|all| {
        all.live.insert(record.key(), record);
        let totals = &mut all.totals[Space::Mappings as usize];
        if is_counted {
            totals.allocs += 1;
            totals.bytes_allocated = totals
                .bytes_allocated
                .saturating_add(record.allocation.size as u64);
        }
    });
}

/// The mapping that has all of `span`.
fn around(span: &Span) -> Option<Span> {
    let ranges = RANGES.lock();
    let (&start, &end) = ranges.range(..=span.start).next_back()?;
    (span.end <= end).then_some(start..end)
}

fn record(span: Span, site: SiteId) -> Record {
    let origin = span.start;
    Record::new(Space::Mappings, span, site, Detail::Mapping { origin })
}

/// Comes before `munmap`, as afterwards the range may already be another thread's.
pub fn unmapping(span: &Span, call: Option<Call>) {
    while let Some(cut) = LEDGER.is_in_use().then(|| cut_one(span)).flatten() {
        cut.announce(call);
    }
}

/// `is_fixed` says that the program chose the address.
pub fn mapped(span: Span, is_fixed: bool, site: impl FnOnce() -> SiteId) {
    // This is how a reservation is put to use, and one `munmap` will release it all.
    if is_fixed && around(&span).is_some() {
        return;
    }
    unmapping(&span, None);
    let mut record = record(span, site());
    // A program needs no pointer to an address that it can work out again.
    record.is_excused |= is_fixed;
    insert(record, true);
    ledger::announce_allocation(&record.allocation);
}

/// Comes before `mremap`. `None` if the range is not one of the program's mappings.
pub fn remapping(span: &Span) -> Option<Cut> {
    (LEDGER.is_in_use() && around(span).is_some()).then(|| cut_one(span))?
}

/// `to` is `None` if `mremap` has failed. Like `realloc`, it gives the mapping its own site.
pub fn remapped(cut: Cut, to: Option<Span>, site: impl FnOnce() -> SiteId) {
    let Some(span) = to else {
        while cut_one(&cut.was.span()).is_some() {}
        return insert(cut.was, false);
    };
    unmapping(&span, None);
    let mut new = record(span, site());
    new.is_excused |= cut.was.is_excused;
    insert(new, true);
    if cut.left.iter().all(Option::is_none) {
        return watchers::each(|it| it.resized(&cut.was.allocation, &new.allocation));
    }
    cut.announce(None);
    ledger::announce_allocation(&new.allocation);
}

/// Makes the mapping that `address` lies in no leak. Returns whether there is one.
pub fn excuse(address: usize) -> bool {
    let found = (lock::may_record() && LEDGER.is_in_use())
        .then(|| around(&(address..address.saturating_add(1))));
    found.flatten().is_some_and(|span| {
        LEDGER.with(|all| {
            let record = all.live.get_mut(&(Space::Mappings, span.start));
            record.map(|record| record.is_excused = true).is_some()
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_pages_that_were_not_unmapped_are_left(calls in vec((any::<bool>(), 0..50_usize, 0..14_usize), 0..20)) {
            let (mut ranges, mut model) = (Ranges::new(), [false; 64]);
            for (maps, start, length) in calls {
                let span = start..start + length;
                while cut_last(&mut ranges, &span).is_some() {}
                ranges.extend((maps && length > 0).then_some((span.start, span.end)));
                model[span].fill(maps);
            }
            let mut found = [false; 64];
            for (&start, &end) in &ranges {
                prop_assert!(start < end && !found[start..end].contains(&true));
                found[start..end].fill(true);
            }
            prop_assert_eq!(found, model);
        }
    }
}
