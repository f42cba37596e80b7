//! The tensors inside PyTorch's CUDA cache. Never runs inside malloc, but for [`show_exports`].
//!
//! The cache is in `libc10_cuda.so`. It tells the profiler in `libc10.so` of each allocation and
//! release, through its PLT, even when no profiler is on. It does so under its own lock, so the
//! events of one address come in order. These hooks listen, and jump to the real functions.

use crate::diagnostics::growth::pressure;
use crate::events::watchers::{self, Space};
use crate::glibc::{loader, next};
use crate::lifecycle;
use crate::runtimes::pools::{self, PoolId, Refusal, Request};
use crate::sys::arch::{Call, scrub_dead_stack};
use crate::sys::elf::Object;
use crate::sys::kernel;
use crate::sys::patch::Patcher;
use crate::threads::thread;
use crate::unwind::EntryPoint;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// `c10::DeviceType::CUDA`.
const CUDA: u8 = 1;

/// One of `libc10.so`'s functions, which the shim exports too.
struct Function {
    entry_point: EntryPoint,
    /// The export's address, once it has been withdrawn.
    export: AtomicUsize,
    /// The real one's, or zero if it must be looked up.
    real: AtomicUsize,
}

/// `c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, c10::Device)`
static USAGE: Function = Function::named(c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
/// `c10::reportOutOfMemoryToProfiler(int64_t, size_t, size_t, c10::Device)`
static FAILURE: Function = Function::named(c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

impl Function {
    const fn named(name: &'static CStr) -> Self {
        Self {
            entry_point: EntryPoint(name),
            export: AtomicUsize::new(0),
            real: AtomicUsize::new(0),
        }
    }

    /// Python loads the library privately, so `RTLD_NEXT` would not find it.
    fn look_up(&self) -> Option<usize> {
        let others = loader::shim().successors();
        let defining = |object: &Object| {
            let found = object.find(self.entry_point.0);
            found.filter(|_| !next::is_any_shim(object))
        };
        Some({ others }.find_map(defining)?.address())
    }

    fn real(&self) -> usize {
        extern "C" fn do_nothing() {}
        if self.real.load(Relaxed) == 0 {
            loader::refresh();
            self.real.store(self.look_up().unwrap_or(0), Relaxed);
        }
        match self.real.load(Relaxed) {
            0 => do_nothing as *const () as usize,
            real => real,
        }
    }
}

/// Hides the exports while there is no PyTorch, so that a lookup finds what it would natively. Runs
/// whenever a library has come or gone, before a new one's symbols are bound.
pub(super) fn show_exports(patcher: &Patcher) {
    static ARE_SHOWN: AtomicBool = AtomicBool::new(true);
    // The library may have been loaded again at another address.
    let real = USAGE.look_up();
    USAGE.real.store(real.unwrap_or(0), Relaxed);
    FAILURE.real.store(0, Relaxed);
    if ARE_SHOWN.swap(real.is_some(), Relaxed) == real.is_some() {
        return;
    }
    let shim = loader::shim();
    let changes = [&USAGE, &FAILURE].map(|function| {
        let export = shim.find_even_if_withdrawn(function.entry_point.0)?;
        if !export.is_withdrawn() {
            function.export.store(export.address(), Relaxed);
        }
        Some((export, real.map(|_| function.export.load(Relaxed))))
    });
    // SAFETY: each export leads to its own stub, or the loader skips it.
    unsafe { patcher.redirect(shim, changes.into_iter().flatten()) };
}

/// Device addresses are unique in a process, so one pool serves all devices.
fn pool() -> PoolId {
    &raw const USAGE as usize
}

/// The index in a `c10::Device`, which has a byte for the type and then one for that. `None` if it is
/// no CUDA device: the CPU's tensors come from `posix_memalign`, and are seen there.
fn cuda_index(device: usize) -> Option<i8> {
    let [kind, index, ..] = device.to_le_bytes();
    (kind == CUDA).then_some(index as i8)
}

#[inline(never)]
fn record_usage(call: &Call) {
    let [address, change, _, _, device, _] = call.arguments;
    let Some(index) = cuda_index(device) else {
        return;
    };
    lifecycle::start();
    if (change as isize) < 0 {
        let call = watchers::Call::new(&USAGE.entry_point, call.caller());
        // A block that is not known was made before a fork.
        let _ = pools::remove(pool(), address, call);
        return;
    }
    let request = Request {
        address,
        size: change,
        device: index.try_into().ok(),
        ..Request::default()
    };
    let site = thread::capture(&USAGE.entry_point, call.caller());
    if pools::add(pool(), request, site) == Err(Refusal::Unknown) {
        let created = pools::create(pool(), Space::Device);
        // A failure to record opens a gap by itself.
        let _ = created.and_then(|()| pools::add(pool(), request, site));
    }
}

pub extern "C" fn report_memory_usage(call: &mut Call) -> usize {
    let real = kernel::keeping_errno(|| {
        record_usage(call);
        USAGE.real()
    });
    scrub_dead_stack();
    real
}

pub extern "C" fn report_out_of_memory(call: &mut Call) -> usize {
    let [size, _, _, device, ..] = call.arguments;
    kernel::keeping_errno(|| {
        if cuda_index(device).is_some() {
            lifecycle::start();
            let site = thread::capture(&FAILURE.entry_point, call.caller());
            pressure::note_pool_failure(Space::Device, size, site);
        }
        FAILURE.real()
    })
}
