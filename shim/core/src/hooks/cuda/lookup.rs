//! `dlsym` and `cuGetProcAddress`, which do not go through the exports. The real lookup is always asked, and
//! only an address that it gave is ever replaced. Never runs inside malloc.

use super::action::Action;
use super::entry::Entry;
use super::request::Request;
use super::{exports, routes, table};
use crate::glibc::{loader, next};
use crate::runtimes::cuda::driver::Status;
use crate::sys::elf::Object;
use cudarc::driver::sys::CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
use leakshim_schema::Nvidia;
use std::ffi::CStr;
use std::ptr;

const RTLD_DEFAULT: usize = 0;
const RTLD_NEXT: usize = usize::MAX;

fn wrap(entry: &'static Entry, address: usize) -> usize {
    let is_left_alone = |object: &Object| {
        let is_variable = object
            .find(entry.name())
            .is_some_and(|found| !found.is_function());
        is_variable || next::is_any_shim(object)
    };
    match address == 0 || loader::locate(address).is_some_and(is_left_alone) {
        true => address,
        false => routes::wrapper(entry, address),
    }
}

/// What `dlsym` gives for one of the driver's names, or `None` if the real one must answer with
/// the program as its caller. `ask` is the real one, with the shim as its caller.
pub fn dlsym(
    entry: &'static Entry,
    handle: usize,
    caller: usize,
    ask: impl Fn(usize) -> usize,
) -> Option<usize> {
    let caller = loader::locate(caller);
    if caller.is_some_and(|caller| Nvidia::of(caller.path()) == Some(Nvidia::Driver)) {
        return None;
    }
    exports::follow_loader();
    let is_exported = || loader::shim().find(entry.name()).is_some();
    // Only the real one can fail in the caller's name, and the export must not be there to be found.
    let fail = || (!exports::step_aside(entry)).then(|| ask(RTLD_NEXT));
    let ask_past_shim = || Some(ask(RTLD_NEXT)).filter(|&found| found != 0);
    let found = match handle {
        RTLD_NEXT => {
            let (caller, found) = (caller?, ask(RTLD_NEXT));
            if found == 0 && exports::step_aside(entry) {
                return None;
            }
            let is_answer = || {
                let mut later = caller.successors();
                let Some(object) = loader::locate(found) else {
                    return Some(is_exported() && later.any(loader::is_shim));
                };
                let defines = |later: &&Object| later.find(entry.name()).is_some();
                let first = later
                    .filter(|later| !loader::is_shim(later))
                    .find(defines)?;
                Some(ptr::eq(first, object))
            };
            is_answer()?.then_some(found)?
        }
        _ => match ask(handle) {
            0 => return None,
            found if found == entry.export() => {
                let own_scope = || ask_own_scope(caller.filter(|_| handle == RTLD_DEFAULT)?, &ask);
                ask_past_shim().or_else(own_scope).or_else(fail)?
            }
            found => found,
        },
    };
    Some(wrap(entry, found))
}

/// A plugin's `RTLD_DEFAULT` also covers its own dependencies.
fn ask_own_scope(caller: &Object, ask: impl Fn(usize) -> usize) -> Option<usize> {
    let path = Some(caller.path()).filter(|path| !path.is_empty())?;
    // SAFETY: the loader keeps the path terminated, and the object is in use, so it stays loaded.
    unsafe {
        let handle = libc::dlopen(path.as_ptr().cast(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = (!handle.is_null()).then(|| ask(handle as usize))?;
        libc::dlclose(handle);
        (found != 0).then_some(found)
    }
}

/// Both forms begin with the name, the place for the answer, the version and the flags.
pub(super) fn get_proc_address(request: &Request<'_>) -> Status {
    let status = request.forward();
    let Some(real) = request.result(1, status) else {
        return status;
    };
    // SAFETY: the driver has found a function of this name.
    let name = unsafe { CStr::from_ptr(request.argument(0) as _) }.to_bytes();
    let version = request.argument(2) as i32;
    let is_per_thread =
        request.argument(3) & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as usize;
    if let Some(entry) = variant(name, version, is_per_thread != 0, real) {
        request.answer(1, wrap(entry, real));
    }
    status
}

/// The entry with the signature of `real`, which the driver gave for these arguments.
fn variant(name: &[u8], version: i32, is_per_thread: bool, real: usize) -> Option<&'static Entry> {
    let is_named = |entry: &&Entry| {
        let suffix = entry.name().to_bytes().strip_prefix(name);
        matches!(suffix, Some([] | [b'_', ..]))
    };
    let variants = table::ALL.iter().copied().filter(is_named);
    let eligible = variants.clone().filter(|entry| {
        i32::from(entry.since) <= version && (is_per_thread || !entry.has_per_thread_stream())
    });
    let chosen = eligible.max_by_key(|entry| (entry.since, entry.has_per_thread_stream()));
    let Some(driver) = loader::locate(real) else {
        return chosen;
    };
    let is_real = |name: &CStr| {
        driver
            .find(name)
            .is_some_and(|found| found.address() == real)
    };
    // The driver's own exports outrank the table's versions.
    let tracked = variants.filter(|entry| !matches!(entry.action, Action::Obsolete));
    let mut known = chosen.into_iter().chain(tracked);
    known.find(|entry| is_real(entry.name())).or_else(|| {
        // A later variant than the table has could take other arguments.
        let mut later = (b'2'..=b'9').flat_map(|digit| {
            [&b"\0"[..], b"_ptsz\0"].map(|end| [name, b"_v", &[digit], end].concat())
        });
        let chosen = chosen?;
        if later.any(|name| CStr::from_bytes_with_nul(&name).is_ok_and(is_real)) {
            crate::gaps::Gap::DriverNotWrapped.open();
            return None;
        }
        Some(chosen)
    })
}
