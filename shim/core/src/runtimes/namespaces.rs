//! Whether `dlmopen` has put code where the shim cannot see it allocate: another namespace has a
//! libc of its own. Takes no lock, and may run inside malloc.
//!
//! The loader searches by its caller, so the hook must jump to `dlmopen` and never learns the
//! result. But the loader callocs a `link_map` for each file that it has found, before any of the
//! file's code runs. So a call is noted when it begins, and opens the gap only if the loader
//! callocs while that call is still on its thread's stack.

use super::VendorCode;
use crate::gaps::Gap;
use crate::glibc::loader;
use crate::sys::arch::{Caller, HAS_LINK_REGISTER, thread_pointer, unsigned};
use crate::sys::{WORD, peek};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// With a link register, `dlmopen` saves its return address somewhere in its own frame.
const SAVED_WITHIN: usize = if HAS_LINK_REGISTER { 512 } else { 0 };

/// A thread's latest call for a new namespace. Only that thread reads more than `thread`.
struct Attempt {
    /// Zero if the entry is free.
    thread: AtomicUsize,
    /// Where the stub had the call's return address on the stack, and its value.
    slot: AtomicUsize,
    return_address: AtomicUsize,
}

static ATTEMPTS: [Attempt; 64] = [const {
    Attempt {
        thread: AtomicUsize::new(0),
        slot: AtomicUsize::new(0),
        return_address: AtomicUsize::new(0),
    }
}; 64];
static HAS_ATTEMPTS: AtomicBool = AtomicBool::new(false);
static HAS_VENDORS: AtomicBool = AtomicBool::new(false);

fn own_attempt() -> Option<&'static Attempt> {
    let thread = thread_pointer();
    (ATTEMPTS.iter()).find(|attempt| attempt.thread.load(Relaxed) == thread)
}

/// `caller` is about to load a library into `namespace`.
pub fn note_dlmopen(namespace: libc::Lmid_t, caller: Caller) {
    if namespace == libc::LM_ID_BASE {
        return;
    }
    // What the vendor's code allocates for itself would be noise if it were seen. Only the immediate
    // caller counts, since the driver also runs the program's callbacks.
    let module = loader::locate(caller.pc());
    if module.is_some_and(|module| VendorCode::of(module.path()).is_some()) {
        return HAS_VENDORS.store(true, Relaxed);
    }
    // A namespace that exists has code in it, which the program reaches without loading more.
    if namespace != libc::LM_ID_NEWLM {
        return Gap::OtherNamespace.open();
    }
    let claim = |attempt: &&Attempt| {
        let thread = &attempt.thread;
        (thread.compare_exchange(0, thread_pointer(), Relaxed, Relaxed)).is_ok()
    };
    let Some(attempt) = own_attempt().or_else(|| ATTEMPTS.iter().find(claim)) else {
        return Gap::OtherNamespace.open();
    };
    let slot = caller.base() + Caller::PC_SLOT * WORD;
    attempt.slot.store(slot, Relaxed);
    attempt.return_address.store(caller.pc(), Relaxed);
    HAS_ATTEMPTS.store(true, Relaxed);
}

/// The loader is calling `calloc`.
pub fn loader_is_allocating(loader: Caller) {
    let Some(attempt) = HAS_ATTEMPTS.load(Relaxed).then(own_attempt).flatten() else {
        return;
    };
    let slot = attempt.slot.load(Relaxed);
    // A stale copy of the return address errs towards the gap.
    let has_it =
        |place| peek::value(place).map(unsigned) == Some(attempt.return_address.load(Relaxed));
    let mut places = (slot.saturating_sub(SAVED_WITHIN)..=slot)
        .rev()
        .step_by(WORD);
    if places.any(|place| place > loader.base() && has_it(place)) {
        Gap::OtherNamespace.open();
    }
    attempt.thread.store(0, Relaxed);
}

/// What a dump should say of the namespaces that leave it complete.
pub fn note() -> Option<&'static str> {
    HAS_VENDORS.load(Relaxed).then_some(
        "NVIDIA's code called dlmopen, and whatever that library allocated for itself was not seen",
    )
}
