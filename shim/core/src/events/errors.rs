//! Faults seen while the program runs, counted by their sites. May run inside malloc.

use super::error::Error;
use super::error_handler;
use crate::gaps::Gap;
use crate::sys::append_list::{AppendList, Link};
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::SiteId;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The stack of the faulty call, and that of the allocation.
type Stacks = (SiteId, Option<SiteId>);

/// The first occurrence of an error, and how many there have been.
struct Entry(Error, AtomicU64);

/// A check reads this list without the lock, which a fatal signal may have interrupted a thread in.
static ERRORS: AppendList<Entry> = AppendList::new();
static INDEX: Lock<BTreeMap<Stacks, Vec<&Entry>>> = Lock::new(BTreeMap::new());

pub fn lock() -> &'static RawLock {
    INDEX.raw()
}

#[cold]
pub fn report(error: Error) {
    count(error);
}

/// As [`report`]. If the error is recorded, returns how often it has now occurred.
#[cold]
pub fn count(error: Error) -> Option<u64> {
    if error_handler::takes(&error) {
        return None;
    }
    if !lock::may_record() {
        Gap::ErrorNotRecorded.open();
        return None;
    }
    let mut index = INDEX.lock();
    let alike = index.entry((error.site, error.allocated_at)).or_default();
    let kind = std::mem::discriminant(&error.fault);
    let is_same = |Entry(first, _): &&&Entry| std::mem::discriminant(&first.fault) == kind;
    let added = error.count;
    let before = match alike.iter().find(is_same) {
        Some(Entry(_, count)) => count.fetch_add(added, Relaxed),
        None => {
            let count = AtomicU64::new(added);
            alike.push(ERRORS.push(Box::leak(Box::new(Link::new(Entry(error, count))))));
            0
        }
    };
    Some(before + added)
}

/// How many there have been.
pub fn total() -> u64 {
    ERRORS
        .iter()
        .map(|Entry(_, count)| count.load(Relaxed))
        .sum()
}

/// For a check, in the order of their stacks.
pub fn all() -> Vec<Error> {
    let counted = |Entry(first, count): &Entry| Error {
        count: count.load(Relaxed),
        ..first.clone()
    };
    let mut all: Vec<Error> = ERRORS.iter().map(counted).collect();
    all.reverse();
    all.sort_by_key(|error| (error.site, error.allocated_at));
    all
}

/// In a forked child: the parent reports its own.
pub fn clear() {
    INDEX.lock().clear();
    ERRORS.clear();
    Gap::ErrorNotRecorded.close();
}
