//! `mlockall`, which must not fail because of the shim's own memory. Never runs inside malloc.
//!
//! The kernel counts every mapped page against `RLIMIT_MEMLOCK`, and the shim's sparse tables alone
//! pass the usual limit. So if the call fails, the program's mappings are locked one by one.

use crate::allocator::slabs::{self, youth};
use crate::glibc::loader;
use crate::glibc::next::Next;
use crate::lifecycle;
use crate::sys::{Span, kernel, lock, pages, procfs, spans};
use std::ffi::c_int;

static LOCK_ALL: Next = Next::new(c"mlockall");

pub(super) static NEXT: &[&Next] = &[&LOCK_ALL];

/// All that is mapped, less the shim's.
fn programs_memory() -> Option<Vec<Span>> {
    let mappings = procfs::mappings("thread-self").ok()?.into_iter();
    let mappings = mappings.filter(|mapping| !mapping.name.starts_with(b"[v"));
    let own = pages::own_mappings().chain([pages::around(loader::shim_span())]);
    Some(spans::subtract(
        mappings.map(|mapping| mapping.span).collect(),
        own.collect(),
    ))
}

pub extern "C" fn mlockall(flags: c_int) -> c_int {
    lifecycle::start();
    // Locked pages cannot be given back, so addresses must be reused.
    youth::end();
    let errno = kernel::errno();
    // SAFETY: it takes any flags.
    let lock_all = |flags: c_int| unsafe { LOCK_ALL.call([flags as usize]) } as c_int;
    let mut status = lock_all(flags);
    if status != 0 && kernel::errno() == libc::ENOMEM && lock::may_record() {
        let fits = |all: &Vec<Span>| {
            all.iter().map(Span::len).sum::<usize>() <= kernel::limits(libc::RLIMIT_MEMLOCK)[0]
        };
        let Some(all) = programs_memory().filter(fits) else {
            return status;
        };
        let on_fault = flags & libc::MCL_ONFAULT != 0;
        all.into_iter().for_each(|span| pages::lock(span, on_fault));
        kernel::set_errno(errno);
        status = match flags & libc::MCL_FUTURE {
            0 => 0,
            _ => lock_all(flags & !libc::MCL_CURRENT),
        };
    }
    if status == 0 && flags & libc::MCL_FUTURE != 0 {
        pages::avoid_locking();
        // A slab for each size would use up the limit, which glibc's one heap does not.
        if kernel::limits(libc::RLIMIT_MEMLOCK)[0] != usize::MAX {
            slabs::stop_growing();
        }
    }
    status
}
