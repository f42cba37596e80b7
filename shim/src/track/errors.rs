//! Faults seen while the program runs, counted by their stacks. May run inside malloc.

use super::host::Request;
use super::table::Block;
use super::thread;
use crate::sys::lock::{self, Lock, RawLock};
use crate::unwind::StackId;
use leakshim_schema::Fault;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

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

static ERRORS: Lock<BTreeMap<Stacks, Vec<Error>>> = Lock::new(BTreeMap::new());

/// Cleared once some calls to `new` and `delete` reach the shim and others do not.
pub static FAMILIES_ARE_KNOWN: AtomicBool = AtomicBool::new(true);

pub fn lock() -> &'static RawLock {
    ERRORS.raw()
}

#[cold]
pub fn report(error: Error) {
    if super::callbacks::error_handler::takes(&error) || !lock::may_record() {
        return;
    }
    let mut errors = ERRORS.lock();
    let alike = errors.entry((error.stack, error.allocated_at)).or_default();
    let kind = std::mem::discriminant(&error.fault);
    match alike
        .iter_mut()
        .find(|other| std::mem::discriminant(&other.fault) == kind)
    {
        Some(first) => first.count += error.count,
        None => alike.push(error),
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

/// For a check. `None` if it could not freeze the list.
pub fn all() -> Option<Vec<Error>> {
    Some(ERRORS.frozen()?.values().flatten().cloned().collect())
}

/// In a forked child: the parent reports its own.
pub fn clear() {
    ERRORS.lock().clear();
}
