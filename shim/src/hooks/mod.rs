//! The exports. Each starts the shim if need be, and forwards to the layers below.

mod api;
mod context;
mod cuda;
mod cxx;
mod dl;
mod exec;
mod leaving;
mod lsan;
mod malloc;
mod mapping;
mod process;
mod signal;
mod thread;
mod unwind_tables;

use crate::sys::arch::{Call, export_observed};
use crate::sys::next::Next;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Every libc function that the shim stands in front of.
fn libc_functions() -> impl Iterator<Item = &'static Next> {
    let groups = [
        leaving::NEXT,
        malloc::NEXT,
        mapping::NEXT,
        process::NEXT,
        signal::NEXT,
        thread::NEXT,
        context::NEXT,
        dl::NEXT,
        exec::NEXT,
    ];
    groups.into_iter().flatten().copied()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    crate::lifecycle::start();
    cuda::exports::unbind_start_up_references();
    cuda::exports::follow_loader();
    // Once a function has been redirected, the next definition can no longer be found.
    for function in libc_functions() {
        function.find();
    }
    crate::lifecycle::sanitizer::start();
}

// The shim is linked to be initialised first, but only one library can be, and before glibc 2.34
// that is libpthread. Every library calls this profiling hook just before its own constructors.
export_observed!("__gmon_start__", before_constructors);

extern "C" fn before_constructors(_: &mut Call) -> usize {
    static NEXT: Next = Next::new(c"__gmon_start__");
    static HAS_NEXT: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    match HAS_NEXT.get_or_init(|| NEXT.find().is_some()) {
        true => {
            construct();
            NEXT.address()
        }
        false => construct as *const () as usize,
    }
}
