//! The shim's one lock order. May run anywhere.
//!
//! A thread that holds a lock may take only those that come after it here. `fork` freezes them all,
//! and a check those whose contents it reads.

use crate::allocator::slabs;
use crate::diagnostics::growth::{pressure, timeline};
use crate::events::errors;
use crate::glibc::loader;
use crate::heap::ignored;
use crate::sys::lock::RawLock;
use crate::sys::{heap, patch};
use crate::threads::thread_stacks;
use crate::{mappings, python, runtimes, unwind};

/// Those that a check freezes. All else that it reads needs no lock.
pub fn of_records() -> impl Iterator<Item = &'static RawLock> {
    let others = [
        thread_stacks::lock(),
        mappings::lock(),
        errors::lock(),
        ignored::lock(),
        pressure::lock(),
        timeline::lock(),
    ];
    runtimes::locks().chain(others)
}

pub fn all() -> impl Iterator<Item = &'static RawLock> {
    let innermost = [
        super::request_counts::lock(),
        patch::lock(),
        loader::lock(),
        heap::lock(),
    ]
    .into_iter()
    .chain(slabs::locks());
    let stacks = [python::context::lock()].into_iter().chain(unwind::locks());
    of_records().chain(stacks).chain(innermost)
}
