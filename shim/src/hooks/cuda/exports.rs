//! Keeps the exports out of sight while they have no driver function to stand in front of. Runs at
//! start-up, in `dlsym`, and inside the loader's own allocations.
//!
//! A program may probe for CUDA with a weak reference or a lookup, and must find none where there
//! is none. And a library that loads the driver itself often keeps each address in a variable with
//! the function's own name, which must not be bound to the shim's code.

use super::{Entry, lookup, routes, table};
use crate::sys::elf::{Definition, Object};
use crate::sys::{loader, next, patch, tls};
use crate::track::device::driver::LANDMARKS;
use crate::track::gaps::Gap;
use leakshim_schema::Nvidia;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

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
    let is_called = || {
        let mut references = loader::objects().flat_map(|object| object.references(|_| true));
        references.any(|reference| reference.is_call && reference.name == entry.name())
    };
    if has_function && has_variable && is_called() {
        Gap::DriverNotWrapped.open();
    }
    has_function && !has_variable
}

/// The libraries of the start-up were bound before any code of the shim could run.
pub fn unbind_start_up_references() {
    let addresses = table::ALL.iter().map(|entry| entry.export as usize);
    let stubs = addresses.clone().min().unwrap_or(0)..=addresses.max().unwrap_or(0);
    for object in loader::objects().filter(|object| !loader::is_shim(object)) {
        for reference in object.references(|bound_to| stubs.contains(&bound_to)) {
            let proper = match definition_past_shim(reference.name) {
                Some(found) => (!found.is_function()).then(|| found.address()),
                None => reference.is_weak.then_some(0),
            };
            if let Some(address) = proper.filter(|_| lookup::entry_named(reference.name).is_some())
            {
                // SAFETY: the loader would have written the same.
                unsafe { reference.bind(address) };
            }
        }
    }
}

/// Shows or hides each export, if a library has come or gone since the last call. The loader
/// allocates between mapping new libraries and binding their symbols, which is the time for it.
pub fn follow_loader() {
    static CHANGES_SEEN: AtomicU64 = AtomicU64::new(0);
    // The loader also allocates for a new thread, which must not have to wait for its lock.
    if tls::CREATING_THREAD.get() != 0 {
        return;
    }
    loader::find_header(|info| {
        let changes = info.dlpi_adds.wrapping_add(info.dlpi_subs);
        if CHANGES_SEEN.swap(changes, Relaxed) != changes {
            update();
            if HAS_DEEP_BINDING.load(Relaxed) {
                let is_driver =
                    |object: &&Object| Nvidia::of(object.path()) == Some(Nvidia::Driver);
                loader::objects()
                    .filter(is_driver)
                    .for_each(redirect_driver);
            }
        }
        Some(())
    });
}

/// The loader's list must not be changing.
fn update() {
    // Hundreds of libraries may be loaded, and few have anything to do with CUDA.
    let is_relevant = |object: &Object| {
        LANDMARKS.iter().any(|name| object.find(name).is_some()) && !next::is_any_shim(object)
    };
    let shim = loader::shim();
    let any_is_relevant = shim.successors().any(is_relevant);
    let changes = table::ALL.iter().filter_map(|entry| {
        let export = shim.find_even_if_withdrawn(entry.name())?;
        let is_shown = any_is_relevant && is_wanted(entry);
        let address = is_shown.then_some(entry.export as usize);
        (export.is_withdrawn() == is_shown).then_some((export, address))
    });
    // SAFETY: each export leads to its own stub, or the loader passes it by.
    unsafe { patch::redirect(shim, changes) };
}

/// A deep-bound library finds the driver before the shim, so the driver's own symbols must lead to
/// wrappers.
fn redirect_driver(driver: &Object) {
    if !redirect(driver, table::ALL) {
        Gap::DriverNotWrapped.open();
    }
}

/// Points the object's own symbols for these functions at wrappers. Returns whether it could.
fn redirect(object: &Object, entries: &[&'static Entry]) -> bool {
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
    unsafe { patch::redirect(object, changes) }
}

/// Withdraws an export whose driver is outside the global scope, where a lookup must not find it.
/// The definitions lead to wrappers from then on, so whoever can see them is still tracked. Returns
/// whether the export is out of sight.
pub fn step_aside(entry: &'static Entry) -> bool {
    let shim = loader::shim();
    let is_covered = |object: &Object| {
        // The loader would call the wrapper of an indirect function as its resolver.
        let is_plain =
            |found: Definition| found.is_function() && found.address() == found.span().start;
        object
            .find(entry.name())
            .is_none_or(|found| is_plain(found) && redirect(object, &[entry]))
    };
    let withdraw = |export| {
        let mut others = shim
            .successors()
            .filter(|object| !next::is_any_shim(object));
        // SAFETY: the loader passes the export by, for definitions that lead to wrappers.
        others.all(is_covered) && unsafe { patch::redirect(shim, std::iter::once((export, None))) }
    };
    loader::with_objects_fixed(|| Some(shim.find(entry.name()).is_none_or(withdraw))) == Some(true)
}
