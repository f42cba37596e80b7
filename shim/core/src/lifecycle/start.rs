//! Start-up, which happens on the first call to any hook or else in the constructor. Either comes
//! before a second thread can exist, and may come before libc is initialised. May run inside malloc.

use super::{exit, fatal_signals, fork, operators, process};
use crate::gaps::Gap;
use crate::glibc::{self, loader, next};
use crate::sys::{heap, kernel, stderr};
use crate::threads::thread_stacks;
use crate::unwind::modules;
use crate::{allocator, config};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_IN_CHARGE: AtomicBool = AtomicBool::new(false);

/// Whether this copy of the shim gets the program's calls to malloc.
pub fn is_in_charge() -> bool {
    IS_IN_CHARGE.load(Relaxed)
}

#[inline(always)]
pub fn start() {
    if !HAS_STARTED.load(Relaxed) {
        kernel::keeping_errno(start_now);
    }
}

#[cold]
fn start_now() {
    HAS_STARTED.store(true, Relaxed);
    loader::executable();
    stderr::remember_identity();
    config::load();
    glibc::start();
    allocator::start();
    operators::start();
    // Of two copies of the shim, the first does the work.
    let hiding_malloc = next::before_shim(c"malloc");
    if hiding_malloc.is_some_and(next::is_any_shim) || super::valgrind::stands_aside() {
        return;
    }
    if hiding_malloc.is_some() {
        Gap::HiddenAllocator.open();
    }
    IS_IN_CHARGE.store(hiding_malloc.is_none(), Relaxed);
    glibc::code::main_library().map(modules::note);
    thread_stacks::enter_main_thread();
    process::start();
    super::marks::start();
    std::panic::set_hook(Box::new(|panic| {
        stderr::Line::new(format_args!("internal error: {panic}")).print();
        heap::abandon_any_check();
    }));
    super::diagnostics::start();
    crate::runtimes::system::descriptors::note_inherited();
    fork::start();
    exit::start();
    fatal_signals::start();
}
