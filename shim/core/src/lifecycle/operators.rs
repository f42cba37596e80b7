//! Decides whether the shim's `operator new` and `delete` may stand in for the program's. Runs at
//! start-up, and inside the loader's own allocations.
//!
//! They may replace the standard library's, or an allocator's, which only call malloc. Any other
//! definition is the program's own, and every form must then lead where it would without us.

use crate::glibc::loader;
use crate::sys::elf::Object;
use crate::sys::patch;
use crate::unwind::modules::Role;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const NAMES: [&CStr; 20] = [
    c"_Znwm",
    c"_Znam",
    c"_ZdlPv",
    c"_ZdaPv",
    c"_ZdlPvm",
    c"_ZdaPvm",
    c"_ZnwmRKSt9nothrow_t",
    c"_ZnamRKSt9nothrow_t",
    c"_ZdlPvRKSt9nothrow_t",
    c"_ZdaPvRKSt9nothrow_t",
    c"_ZnwmSt11align_val_t",
    c"_ZnamSt11align_val_t",
    c"_ZdlPvSt11align_val_t",
    c"_ZdaPvSt11align_val_t",
    c"_ZdlPvmSt11align_val_t",
    c"_ZdaPvmSt11align_val_t",
    c"_ZnwmSt11align_val_tRKSt9nothrow_t",
    c"_ZnamSt11align_val_tRKSt9nothrow_t",
    c"_ZdlPvSt11align_val_tRKSt9nothrow_t",
    c"_ZdaPvSt11align_val_tRKSt9nothrow_t",
];

static ARE_FORWARDED: AtomicBool = AtomicBool::new(false);
/// No library of the start-up defines them, so one that is loaded later would get its own.
static ARE_UNDECIDED: AtomicBool = AtomicBool::new(false);
static ARE_WITHDRAWN: AtomicBool = AtomicBool::new(false);

/// False once some calls to `new` and `delete` reach the shim and others do not.
#[inline(always)]
pub fn are_all_seen() -> bool {
    !ARE_WITHDRAWN.load(Relaxed)
}

/// Whether each form must call the next definition, and leave the tracking to malloc.
#[inline(always)]
pub fn are_forwarded() -> bool {
    ARE_FORWARDED.load(Relaxed)
}

fn is_replacement(object: &Object) -> bool {
    NAMES.iter().any(|name| object.find(name).is_some()) && Role::of(object) == Role::Program
}

pub fn start() {
    let others = || loader::objects().filter(|object| !crate::glibc::next::is_any_shim(object));
    let first_definition = |name| others().find(|object| object.find(name).is_some());
    let is_replaced = NAMES
        .into_iter()
        .filter_map(first_definition)
        .any(is_replacement);
    // The standard forms call whichever malloc comes first, and ours could call only the next.
    let is_malloc_hidden = crate::glibc::next::before_shim(c"malloc").is_some();
    ARE_FORWARDED.store(is_replaced || is_malloc_hidden, Relaxed);
    ARE_UNDECIDED.store(first_definition(NAMES[0]).is_none(), Relaxed);
}

/// If a new library brings its own operators, ours are withdrawn before it can be bound to them.
pub fn follow_loader() {
    static LAST_EXAMINED: AtomicUsize = AtomicUsize::new(0);
    if !ARE_UNDECIDED.load(Relaxed) {
        return;
    }
    patch::exclusively(|patcher| {
        let is_new =
            |object: &&Object| LAST_EXAMINED.fetch_max(object.number, Relaxed) < object.number;
        if loader::objects().filter(is_new).any(is_replacement) {
            ARE_WITHDRAWN.store(true, Relaxed);
            let shim = loader::shim();
            let exports = NAMES.iter().filter_map(|name| shim.find(name));
            // SAFETY: later lookups find what they would have found without the shim.
            unsafe { patcher.redirect(shim, exports.map(|export| (export, None))) };
            ARE_UNDECIDED.store(false, Relaxed);
        }
    });
}
