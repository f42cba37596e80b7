//! Loading libraries and looking symbols up in ways that would bypass the shim. Only `dlsym` and
//! `dlvsym` may run inside malloc, since other interposers begin with them.
//!
//! The loader finds its caller by the return address, and searches on that library's behalf. So
//! these hooks only read the arguments and then jump to the real function, leaving no frame.

use super::cuda::{exports, lookup, table};
use super::{
    context, descriptors, exec, exit, locking, mapping, process, signal, statistics, thread,
};
use crate::allocator;
use crate::gaps::Gap;
use crate::glibc::next::{self, Next};
use crate::glibc::{self, loader};
use crate::lifecycle::{self, operators};
use crate::runtimes::cuda::driver;
use crate::runtimes::namespaces;
use crate::sys::arch::{Call, Caller};
use crate::sys::patch::{self, Patcher};
use crate::sys::tls;
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

static DLOPEN: Next = Next::new(c"dlopen");
static DLMOPEN: Next = Next::new(c"dlmopen");
static DLCLOSE: Next = Next::new(c"dlclose");
static DLSYM: Next = Next::new(c"dlsym");
static DLVSYM: Next = Next::new(c"dlvsym");

/// Every libc function that the shim stands in front of. `dlopen` is left out: a library that found
/// ours in libc would gain nothing.
pub(super) fn libc_functions() -> impl Iterator<Item = &'static Next> {
    static OWN: &[&Next] = &[&DLMOPEN, &DLCLOSE, &DLSYM, &DLVSYM];
    let groups = [
        exit::NEXT,
        allocator::FUNCTIONS,
        mapping::NEXT,
        process::NEXT,
        signal::NEXT,
        thread::NEXT,
        context::NEXT,
        statistics::NEXT,
        locking::NEXT,
        OWN,
        exec::NEXT,
        descriptors::NEXT,
    ];
    groups.into_iter().flatten().copied()
}

/// The loader allocates between mapping new libraries and binding their symbols, which is the time
/// to decide which of the shim's exports they see.
#[cold]
pub(super) fn loader_is_allocating(loader: Caller) {
    namespaces::loader_is_allocating(loader);
    // It also allocates for each new thread.
    if tls::CREATING_THREAD.get() == 0 {
        exports::follow_loader();
        operators::follow_loader();
        super::client_requests::modules::follow_loader();
    }
}

pub extern "C" fn dlclose(_: &mut Call) -> usize {
    driver::before_dlclose();
    DLCLOSE.address()
}

pub unsafe extern "C" fn dlsym(call: &mut Call) -> usize {
    extern "C" fn answer(found: usize) -> usize {
        found
    }
    let (real, [handle, name, ..]) = (DLSYM.address(), call.arguments);
    // SAFETY: the real one is about to read the same name.
    let text = unsafe { CStr::from_ptr(name as _) };
    // The loader gives no sign of a library that has neither start files nor versioned symbols.
    super::client_requests::modules::follow_loader();
    // Such a lookup from a library finds libc's `free`, which must never get a block of the slabs.
    if handle == libc::RTLD_NEXT as usize && is_allocators(text) && allocator::may_have_slabs() {
        lifecycle::start();
        cover_handles();
    }
    let Some(entry) = table::entry_named(text) else {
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

fn is_allocators(name: &CStr) -> bool {
    allocator::FUNCTIONS
        .iter()
        .any(|function| function.name == name)
}

/// The shim's exports have no versions, so a lookup by version skips them.
pub unsafe extern "C" fn dlvsym(call: &mut Call) -> usize {
    // SAFETY: the real one is about to read the same name.
    let name = unsafe { CStr::from_ptr(call.arguments[1] as _) };
    if is_allocators(name) {
        lifecycle::start();
        cover_handles();
    }
    DLVSYM.address()
}

pub extern "C" fn dlopen(call: &mut Call) -> usize {
    prepare_for(call.arguments[1] as i32);
    DLOPEN.address()
}

pub extern "C" fn dlmopen(call: &mut Call) -> usize {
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
            || allocator::is_glibc() && redirect_in_libc(patcher, libc_functions())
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
            redirect_in_libc(
                patcher,
                allocator::FUNCTIONS.iter().chain(statistics::NEXT).copied(),
            );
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
