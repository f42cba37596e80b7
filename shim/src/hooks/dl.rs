//! Loading libraries in ways that would bypass the shim. Never runs inside malloc.
//!
//! The loader searches by its caller, so these hooks only look and then jump.

use crate::lifecycle;
use crate::sys::arch::{Call, export_observed};
use crate::sys::loader;
use crate::sys::next::{self, Next};
use crate::track::allocator;
use crate::track::gaps::Gap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::Ordering::Release;

static DLOPEN: Next = Next::new(c"dlopen");
static DLMOPEN: Next = Next::new(c"dlmopen");

/// `dlopen` is left out: a library that found ours in libc would gain nothing.
pub static NEXT: &[&Next] = &[&DLMOPEN];

export_observed!("dlopen", dlopen);
export_observed!("dlmopen", dlmopen);

extern "C" fn dlopen(call: &mut Call) -> usize {
    prepare_for(call.arguments[1] as i32);
    DLOPEN.address()
}

extern "C" fn dlmopen(call: &mut Call) -> usize {
    if call.arguments[0] as libc::Lmid_t != libc::LM_ID_BASE {
        Gap::OtherNamespace.open();
    }
    prepare_for(call.arguments[2] as i32);
    DLMOPEN.address()
}

fn prepare_for(flags: i32) {
    static IS_REDIRECTED: AtomicBool = AtomicBool::new(false);
    lifecycle::start();
    if flags & libc::RTLD_DEEPBIND == 0 {
        return;
    }
    // The loader's lock keeps two threads from changing the same pages' protection at once.
    loader::with_objects_fixed(|| {
        let is_covered = IS_REDIRECTED.load(Acquire) || allocator::is_glibc() && redirect_libc();
        if !is_covered {
            Gap::DeepBinding.open();
        }
        IS_REDIRECTED.store(true, Release);
        Some(())
    });
}

/// A deep-bound library looks in its own dependencies first, and so finds libc's malloc. Pointing
/// libc's own symbols at the shim covers its constructors, its dependencies and lazy binding.
fn redirect_libc() -> bool {
    super::libc_functions().all(|function| {
        // Once redirected, the next definition could no longer be found.
        function.find();
        let ours = loader::shim()
            .find(function.name)
            .map(|export| export.address());
        match next::after_shim(function.name) {
            // SAFETY: ours forwards to the address that was just saved.
            Some((libc, theirs)) if libc.find(c"gnu_get_libc_version").is_some() => unsafe {
                theirs.redirect(ours, libc.bias)
            },
            _ => true,
        }
    })
}
