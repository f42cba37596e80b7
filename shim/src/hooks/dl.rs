//! Loading libraries and looking symbols up in ways that would bypass the shim. Only `dlsym` and
//! `dlvsym` may run inside malloc, since other interposers begin with them.
//!
//! The loader searches by its caller, so these hooks only look and then jump.

use super::cuda::{exports, lookup};
use crate::glibc;
use crate::lifecycle::{self, operators};
use crate::sys::arch::{Call, Caller, export_observed};
use crate::sys::next::{self, Next};
use crate::sys::patch::{self, Patcher};
use crate::sys::{loader, tls};
use crate::track::device::driver;
use crate::track::gaps::Gap;
use crate::track::{allocator, namespaces};
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

static DLOPEN: Next = Next::new(c"dlopen");
static DLMOPEN: Next = Next::new(c"dlmopen");
static DLCLOSE: Next = Next::new(c"dlclose");
static DLSYM: Next = Next::new(c"dlsym");
static DLVSYM: Next = Next::new(c"dlvsym");

/// `dlopen` is left out: a library that found ours in libc would gain nothing.
pub static NEXT: &[&Next] = &[&DLMOPEN, &DLCLOSE, &DLSYM, &DLVSYM];

export_observed!("dlopen", dlopen);
export_observed!("dlmopen", dlmopen);
export_observed!("dlclose", dlclose);
export_observed!("dlsym", dlsym);
export_observed!("dlvsym", dlvsym);

/// The loader allocates between mapping new libraries and binding their symbols, which is the time
/// to decide which of the shim's exports they see.
#[cold]
pub fn loader_is_allocating(loader: Caller) {
    namespaces::loader_is_allocating(loader);
    // It also allocates for each new thread.
    if tls::CREATING_THREAD.get() == 0 {
        exports::follow_loader();
        operators::follow_loader();
    }
}

extern "C" fn dlclose(_: &mut Call) -> usize {
    driver::before_dlclose();
    DLCLOSE.address()
}

unsafe extern "C" fn dlsym(call: &mut Call) -> usize {
    extern "C" fn answer(found: usize) -> usize {
        found
    }
    let (real, [handle, name, ..]) = (DLSYM.address(), call.arguments);
    // SAFETY: the real one is about to read the same name.
    let Some(entry) = lookup::entry_named(unsafe { CStr::from_ptr(name as _) }) else {
        return real;
    };
    lifecycle::start();
    // SAFETY: the program's own name, with its own handle or one that the loader gave.
    let ask = |handle| unsafe { DLSYM.call([handle, name]) };
    match lookup::dlsym(entry, handle, call.caller().pc(), ask) {
        Some(found) => {
            call.arguments[0] = found;
            answer as *const () as usize
        }
        None => real,
    }
}

/// The shim's exports have no versions, so a lookup by version passes them by.
unsafe extern "C" fn dlvsym(call: &mut Call) -> usize {
    // SAFETY: the real one is about to read the same name.
    let name = unsafe { CStr::from_ptr(call.arguments[1] as _) };
    if super::malloc::NEXT
        .iter()
        .any(|function| function.name == name)
    {
        lifecycle::start();
        cover_handles();
    }
    DLVSYM.address()
}

extern "C" fn dlopen(call: &mut Call) -> usize {
    prepare_for(call.arguments[1] as i32);
    DLOPEN.address()
}

extern "C" fn dlmopen(call: &mut Call) -> usize {
    prepare_for(call.arguments[2] as i32);
    namespaces::note_dlmopen(call.arguments[0] as libc::Lmid_t, call.caller());
    DLMOPEN.address()
}

fn prepare_for(flags: i32) {
    static IS_REDIRECTED: AtomicBool = AtomicBool::new(false);
    lifecycle::start();
    cover_handles();
    if flags & libc::RTLD_DEEPBIND == 0 {
        return;
    }
    exports::HAS_DEEP_BINDING.store(true, Release);
    let is_covered = patch::exclusively(|patcher| {
        IS_REDIRECTED.swap(true, Relaxed)
            || allocator::is_glibc() && redirect_in_libc(patcher, super::libc_functions())
    });
    if is_covered != Some(true) {
        Gap::DeepBinding.open();
    }
}

/// A lookup by a library's handle finds libc's `malloc` and `free`, as foreign function
/// interfaces do. Blocks would go unseen, or seem never to be freed.
fn cover_handles() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if allocator::is_glibc() && !IS_DONE.load(Acquire) {
        patch::exclusively(|patcher| {
            redirect_in_libc(patcher, super::malloc::NEXT.iter().copied());
            IS_DONE.store(true, Release);
        });
    }
}

/// A deep-bound library looks in its own dependencies first, and so finds libc's malloc. Pointing
/// libc's own symbols at the shim covers its constructors, its dependencies and lazy binding.
fn redirect_in_libc(patcher: &Patcher, mut functions: impl Iterator<Item = &'static Next>) -> bool {
    functions.all(|function| {
        // Once redirected, the next definition could no longer be found.
        function.find();
        let ours = loader::shim()
            .find(function.name)
            .map(|export| export.address());
        let is_libcs =
            |object| glibc::code::is_main_library(object) || glibc::code::is_companion(object);
        match next::after_shim(function.name) {
            // SAFETY: ours forwards to the address that was just saved.
            Some((libc, theirs)) if is_libcs(libc) => unsafe {
                patcher.redirect(libc, std::iter::once((theirs, ours)))
            },
            _ => true,
        }
    })
}
