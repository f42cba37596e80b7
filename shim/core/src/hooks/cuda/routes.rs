//! The wrapper for each of the driver's addresses. Takes no lock of ours, and may run inside the
//! loader.
//!
//! One name can have several real functions in a process: a lookup need not give what is exported,
//! and a library may define the name and forward to the driver. The export serves the first
//! definition, and a numbered stub each other one.

use super::entry::Entry;
use crate::gaps::Gap;
use crate::glibc::loader;
use crate::sys::arch::NUMBERED_STUB_SIZE;
use crate::sys::atomic::{AtomicPtr, AtomicUsize};
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub const NUMBERED_STUBS: usize = 512;

struct Route {
    entry: AtomicPtr<Entry>,
    real: AtomicUsize,
}

static ROUTES: [Route; NUMBERED_STUBS] = [const {
    Route {
        entry: AtomicPtr::new(null_mut()),
        real: AtomicUsize::new(0),
    }
}; NUMBERED_STUBS];

/// The address of the first numbered stub, which the shared library exports under this name.
fn stubs() -> usize {
    let export = loader::shim().find(c"leakshim_numbered_stubs");
    export.expect("the shim exports its stubs").address()
}

/// The entry and the real function of the stub with this tag: a number, or the entry's address.
#[inline(always)]
pub fn follow(tag: usize) -> Option<(&'static Entry, usize)> {
    // SAFETY: a route has its entry before its stub is handed out, and entries are statics.
    unsafe {
        match ROUTES.get(tag) {
            Some(route) => Some((&*route.entry.load(Acquire), route.real.load(Acquire))),
            None => {
                let entry = &*(tag as *const Entry);
                Some((entry, entry.next.address()?))
            }
        }
    }
}

/// A function that does what `entry` says, and calls `real`.
pub fn wrapper(entry: &'static Entry, real: usize) -> usize {
    if entry.next.address() == Some(real) {
        return entry.export();
    }
    numbered_wrapper(entry, real)
}

/// As [`wrapper`], but it may run inside the loader.
pub fn numbered_wrapper(entry: &'static Entry, real: usize) -> usize {
    let entry = ptr::from_ref(entry).cast_mut();
    let serves = |route: &Route| match route.real.compare_exchange(0, real, AcqRel, Acquire) {
        Ok(_) => {
            route.entry.store(entry, Release);
            true
        }
        Err(known) => known == real && route.entry.load(Acquire) == entry,
    };
    match ROUTES.iter().position(serves) {
        Some(number) => stubs() + number * NUMBERED_STUB_SIZE,
        None => {
            Gap::DriverNotWrapped.open();
            real
        }
    }
}

pub fn is_numbered_wrapper(address: usize) -> bool {
    address.wrapping_sub(stubs()) < NUMBERED_STUBS * NUMBERED_STUB_SIZE
}
