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
use crate::sys::elf::Object;
use crate::sys::loader;
use crate::sys::next::Next;
use crate::sys::patch::{self, Reference};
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
    // This resolves them all, which could not be done once one has been redirected.
    withdraw(libc_functions().filter(|function| function.find().is_none()));
    crate::lifecycle::sanitizer::start();
}

/// A program that probes for a function which its glibc lacks must not find the shim's.
fn withdraw(missing: impl Iterator<Item = &'static Next>) {
    let shim = loader::shim();
    let exports: Vec<_> = missing
        .filter_map(|function| shim.find(function.name))
        .collect();
    if exports.is_empty() {
        return;
    }
    let is_to_export = |reference: &Reference| {
        let target = reference.target();
        exports
            .iter()
            .any(|export| Some(export.address()) == target)
    };
    patch::exclusively(|patcher| {
        let references = loader::objects().flat_map(Object::references);
        // SAFETY: the loader would have found nothing, and left a weak reference null.
        unsafe {
            for reference in references.filter(is_to_export).filter(Reference::is_weak) {
                patcher.bind(&reference, 0);
            }
            patcher.redirect(shim, exports.iter().map(|&export| (export, None)));
        }
    });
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
