//! Faults seen while the program runs, counted by their stacks. May run inside malloc.

use super::gaps::Gap;
use super::host::Request;
use super::table::Block;
use super::thread;
use crate::sys::chain::{Chain, Link};
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::StackId;
use leakshim_schema::Fault;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// As the dump's `Error`, with the shim's own stack ids.
#[derive(Clone)]
pub struct Error {
    pub fault: Fault,
    pub count: u64,
    pub stack: StackId,
    pub address: usize,
    pub size: usize,
    pub allocated_at: Option<StackId>,
    pub freed_at: Option<StackId>,
}

/// The stack of the faulty call, and that of the allocation.
type Stacks = (StackId, Option<StackId>);

/// The first occurrence of an error, and how many there have been.
struct Entry(Error, AtomicU64);

/// A check reads this list without the lock, which a fatal signal may have interrupted a thread in.
static ERRORS: Chain<Entry> = Chain::new();
static INDEX: Lock<BTreeMap<Stacks, Vec<&Entry>>> = Lock::new(BTreeMap::new());

/// Cleared once some calls to `new` and `delete` reach the shim and others do not.
pub static FAMILIES_ARE_KNOWN: AtomicBool = AtomicBool::new(true);

pub fn lock() -> &'static RawLock {
    INDEX.raw()
}

#[cold]
pub fn report(error: Error) {
    if super::callbacks::error_handler::takes(&error) {
        return;
    }
    if !lock::may_record() {
        return Gap::ErrorNotRecorded.open();
    }
    let mut index = INDEX.lock();
    let alike = index.entry((error.stack, error.allocated_at)).or_default();
    let kind = std::mem::discriminant(&error.fault);
    let is_same = |Entry(first, _): &&&Entry| std::mem::discriminant(&first.fault) == kind;
    match alike.iter().find(is_same) {
        Some(Entry(_, count)) => _ = count.fetch_add(error.count, Relaxed),
        None => {
            let count = AtomicU64::new(error.count);
            alike.push(ERRORS.push(Box::leak(Box::new(Link::new(Entry(error, count))))));
        }
    }
}

/// Reports a release that does not suit the way in which the block was allocated.
#[inline]
pub fn check_release(release: &Request, block: &Block, stated_size: Option<usize>) {
    let fault = match stated_size {
        _ if release.family != block.family => Fault::MismatchedFree,
        Some(size) if size != block.size => Fault::MismatchedSize(size as u64),
        _ => return,
    };
    if FAMILIES_ARE_KNOWN.load(Relaxed) {
        report_release(fault, release, block);
    }
}

#[cold]
#[inline(never)]
fn report_release(fault: Fault, release: &Request, block: &Block) {
    report(Error {
        fault,
        count: 1,
        stack: thread::capture(release.function, release.caller),
        address: block.address,
        size: block.size,
        allocated_at: Some(block.stack),
        freed_at: None,
    });
}

/// For a check, in the order of their stacks.
pub fn all() -> Vec<Error> {
    let counted = |Entry(first, count): &Entry| Error {
        count: count.load(Relaxed),
        ..first.clone()
    };
    let mut all: Vec<Error> = ERRORS.iter().map(counted).collect();
    all.reverse();
    all.sort_by_key(|error| (error.stack, error.allocated_at));
    all
}

/// In a forked child: the parent reports its own.
pub fn clear() {
    INDEX.lock().clear();
    ERRORS.clear();
    Gap::ErrorNotRecorded.close();
}
