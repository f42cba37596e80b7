//! Keeps the exports out of sight while they have no driver function to stand in front of. Runs at
//! start-up, in `dlsym`, and inside the loader's own allocations.
//!
//! A program may probe for CUDA with a weak reference or a lookup, and must find none where there
//! is none. And a library that loads the driver itself often keeps each address in a variable with
//! the function's own name, which must not be bound to the shim's code.

use super::entry::Entry;
use super::{routes, table};
use crate::gaps::Gap;
use crate::glibc::{loader, next};
use crate::hooks::torch;
use crate::runtimes::cuda::driver::DEFINING_SYMBOLS;
use crate::sys::elf::{Definition, Object};
use crate::sys::patch::{self, Patcher, Reference};
use leakshim_schema::Nvidia;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Set before the first library is loaded with `RTLD_DEEPBIND`.
pub static HAS_DEEP_BINDING: AtomicBool = AtomicBool::new(false);

/// What a reference would have been bound to without the shim.
fn definition_past_shim(name: &CStr) -> Option<Definition> {
    let defining = |object: &Object| object.find(name).filter(|_| !next::is_any_shim(object));
    loader::shim().successors().find_map(defining)
}

/// Whether the driver or its like has this function unwrapped, and no library has such a variable.
fn is_wanted(entry: &Entry) -> bool {
    let others = loader::shim()
        .successors()
        .filter_map(|object| Some((object, object.find(entry.name())?)));
    let (mut has_function, mut has_variable) = (false, false);
    for (_, found) in others.filter(|(object, _)| !next::is_any_shim(object)) {
        has_function |= found.is_function() && !routes::is_numbered_wrapper(found.address());
        has_variable |= !found.is_function();
    }
    if has_function && has_variable && is_called(entry) {
        Gap::DriverNotWrapped.open();
    }
    has_function && !has_variable
}

/// Whether any library has ever had a direct call to the function. Each is searched only once.
fn is_called(entry: &Entry) -> bool {
    static IS_CALLED: [AtomicBool; table::ALL.len()] = [const { AtomicBool::new(false) }; _];
    static LAST_SEARCHED: AtomicUsize = AtomicUsize::new(0);
    let flag = |name: &CStr| {
        let mut flags = table::ALL.iter().zip(&IS_CALLED);
        flags.find_map(|(entry, flag)| (entry.name() == name).then_some(flag))
    };
    let is_new = |object: &&Object| LAST_SEARCHED.fetch_max(object.number, Relaxed) < object.number;
    let references = loader::objects()
        .filter(is_new)
        .flat_map(Object::references);
    for name in references
        .filter(|reference| reference.is_call)
        .filter_map(|call| call.name())
    {
        flag(&name).inspect(|flag| flag.store(true, Relaxed));
    }
    flag(entry.name()).is_some_and(|flag| flag.load(Relaxed))
}

/// The loader filled in the GOTs of the first libraries before any code of the shim could run. This
/// corrects the entries that it would not have bound to a function without the shim.
pub fn unbind_start_up_references() {
    let addresses = table::ALL.iter().map(|entry| entry.export());
    let stubs = addresses.clone().min().unwrap_or(0)..=addresses.max().unwrap_or(0);
    for object in loader::objects().filter(|object| !loader::is_shim(object)) {
        let is_ours =
            |reference: &Reference| reference.target().is_some_and(|at| stubs.contains(&at));
        for reference in object.references().filter(is_ours) {
            let Some(entry) = reference.name().and_then(|name| table::entry_named(&name)) else {
                continue;
            };
            let proper = match definition_past_shim(entry.name()) {
                Some(found) => (!found.is_function()).then(|| found.address()),
                None => reference.is_weak().then_some(0),
            };
            if let Some(address) = proper {
                // SAFETY: the loader would have written the same.
                patch::exclusively(|patcher| unsafe { patcher.bind(&reference, address) });
            }
        }
    }
}

/// Shows or hides each export, if a library has come or gone since the last call.
pub fn follow_loader() {
    static CHANGES_SEEN: AtomicUsize = AtomicUsize::new(0);
    let changes = loader::refresh();
    if CHANGES_SEEN.load(Acquire) >= changes {
        return;
    }
    patch::exclusively(|patcher| {
        update(patcher);
        torch::show_exports(patcher);
        if HAS_DEEP_BINDING.load(Relaxed) {
            let is_driver = |object: &&Object| Nvidia::of(object.path()) == Some(Nvidia::Driver);
            for driver in loader::objects().filter(is_driver) {
                redirect_driver(patcher, driver);
            }
        }
        CHANGES_SEEN.fetch_max(changes, Release);
    });
}

fn update(patcher: &Patcher) {
    static MAY_ANY_BE_SHOWN: AtomicBool = AtomicBool::new(true);
    // Hundreds of libraries may be loaded, and few have anything to do with CUDA.
    let is_relevant = |object: &Object| {
        DEFINING_SYMBOLS
            .iter()
            .any(|name| object.find(name).is_some())
            && !next::is_any_shim(object)
    };
    let shim = loader::shim();
    let any_is_relevant = shim.successors().any(is_relevant);
    if !MAY_ANY_BE_SHOWN.swap(any_is_relevant, Relaxed) && !any_is_relevant {
        return;
    }
    let changes = table::ALL.iter().filter_map(|entry| {
        let export = shim.find_even_if_withdrawn(entry.name())?;
        let is_shown = any_is_relevant && is_wanted(entry);
        let address = is_shown.then_some(entry.export());
        (export.is_withdrawn() == is_shown).then_some((export, address))
    });
    // SAFETY: each export leads to its own stub, or the loader skips it.
    unsafe { patcher.redirect(shim, changes) };
}

/// A deep-bound library finds the driver before the shim, so the driver's own symbols must lead to
/// wrappers.
fn redirect_driver(patcher: &Patcher, driver: &Object) {
    if !redirect(patcher, driver, table::ALL) {
        Gap::DriverNotWrapped.open();
    }
}

/// Points the object's own symbols for these functions at wrappers. Returns whether it could.
fn redirect(patcher: &Patcher, object: &Object, entries: &[&'static Entry]) -> bool {
    let changes = entries.iter().filter_map(|entry| {
        let theirs = object
            .find(entry.name())
            .filter(|found| !routes::is_numbered_wrapper(found.address()))?;
        Some((
            theirs,
            Some(routes::numbered_wrapper(entry, theirs.address())),
        ))
    });
    // SAFETY: each wrapper forwards to the address that it replaces.
    unsafe { patcher.redirect(object, changes) }
}

/// Withdraws an export whose driver is outside the global scope, where a lookup must not find it.
/// The definitions lead to wrappers from then on, so whoever can see them is still tracked. Returns
/// whether the export is out of sight.
pub fn step_aside(entry: &'static Entry) -> bool {
    let shim = loader::shim();
    entry.export();
    let is_covered = |patcher: &Patcher, object: &Object| {
        // The loader would call the wrapper of an indirect function as its resolver.
        let is_plain =
            |found: Definition| found.is_function() && found.address() == found.span().start;
        object
            .find(entry.name())
            .is_none_or(|found| is_plain(found) && redirect(patcher, object, &[entry]))
    };
    let withdraw = |patcher: &Patcher, export| {
        let mut others = shim
            .successors()
            .filter(|object| !next::is_any_shim(object));
        // SAFETY: the loader skips the export, for definitions that lead to wrappers.
        others.all(|object| is_covered(patcher, object))
            && unsafe { patcher.redirect(shim, std::iter::once((export, None))) }
    };
    let is_hidden = |patcher: &Patcher| {
        let export = shim.find(entry.name());
        export.is_none_or(|export| withdraw(patcher, export))
    };
    patch::exclusively(is_hidden) == Some(true)
}
