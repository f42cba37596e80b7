//! The shared library's constructor, which puts its exports in order. Never runs inside malloc.

use super::cuda::exports;
use super::dl;
use crate::glibc::loader;
use crate::glibc::next::Next;
use crate::lifecycle::{self, sanitizer};
use crate::sys::arch::Call;
use crate::sys::elf::Object;
use crate::sys::patch::{self, Reference};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub extern "C" fn construct() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    lifecycle::start();
    exports::unbind_start_up_references();
    exports::follow_loader();
    // This resolves them all, which could not be done once one has been redirected.
    withdraw(dl::libc_functions().filter(|function| function.find().is_none()));
    super::client_requests::modules::start();
    sanitizer::start();
    if lifecycle::is_in_charge() {
        super::python::start();
    }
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

/// The shim is linked to be initialised first, but only one library can be, and before glibc 2.34
/// that is libpthread. Every library calls the profiling hook `__gmon_start__` just before its own
/// constructors, and this stands in for that.
pub extern "C" fn before_constructors(_: &mut Call) -> usize {
    static NEXT: Next = Next::new(c"__gmon_start__");
    static HAS_NEXT: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    // A check cannot add to the list, and must know a library that crashes before it allocates.
    loader::refresh();
    super::client_requests::modules::follow_loader();
    match HAS_NEXT.get_or_init(|| NEXT.find().is_some()) {
        true => {
            construct();
            NEXT.address()
        }
        false => construct as *const () as usize,
    }
}
