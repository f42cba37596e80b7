//! Finds the driver's functions, and makes the shim's own calls to them. Must not be called with
//! one of our locks, nor with threads stopped.

use crate::glibc::{loader, next};
use crate::sys::arch::detect_vectors;
use crate::sys::elf::{Definition, Object};
use crate::sys::{lock, tls};
use crate::unwind::modules::{self, Module};
use cudarc::driver::sys::CUresult;
use leakshim_schema::Nvidia;
use std::ffi::CStr;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// A `CUresult`, which a newer driver may give values that the enumeration lacks.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(CUresult::CUDA_SUCCESS as u32);
    pub const NO_DRIVER: Self = Self(CUresult::CUDA_ERROR_NOT_INITIALIZED as u32);
    pub const CAPTURING: Self = Self(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as u32);
    pub const UNSUPPORTED: Self = Self(CUresult::CUDA_ERROR_NOT_SUPPORTED as u32);

    pub fn is(self, result: CUresult) -> bool {
        self.0 == result as u32
    }

    pub fn ok(self) -> Result<(), Self> {
        if self == Self::SUCCESS {
            Ok(())
        } else {
            Err(self)
        }
    }

    /// Whether no call could have succeeded: the driver has shut down, or a fault has broken the
    /// context for good.
    pub fn is_final(self) -> bool {
        use CUresult::*;
        let broken = [
            CUDA_ERROR_DEINITIALIZED,
            CUDA_ERROR_ECC_UNCORRECTABLE,
            CUDA_ERROR_ILLEGAL_ADDRESS,
            CUDA_ERROR_LAUNCH_TIMEOUT,
            CUDA_ERROR_ASSERT,
            CUDA_ERROR_CONTAINED,
            CUDA_ERROR_TENSOR_MEMORY_LEAK,
            CUDA_ERROR_MPS_CLIENT_TERMINATED,
            CUDA_ERROR_EXTERNAL_DEVICE,
        ];
        let kernel_faults =
            CUDA_ERROR_HARDWARE_STACK_ERROR as u32..=CUDA_ERROR_LAUNCH_FAILED as u32;
        broken.into_iter().any(|result| self.is(result)) || kernel_faults.contains(&self.0)
    }
}

/// An emulator or a remoting layer may have only a part of the API.
pub trait Attempt: Sized {
    /// Tries another way, if the driver lacks this one.
    fn or_instead(self, other: impl FnOnce() -> Self) -> Self;

    /// For what need not be done where the driver has no such notion.
    fn or_skip(self) -> Self;
}

impl Attempt for Result<(), Status> {
    fn or_instead(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Err(Status::UNSUPPORTED) => other(),
            outcome => outcome,
        }
    }

    fn or_skip(self) -> Self {
        self.or_instead(|| Ok(()))
    }
}

/// Runs a call to the driver. What comes back to the hooks meanwhile is the driver's own affair.
#[inline(always)]
pub fn inside(call: impl FnOnce() -> usize) -> Status {
    let outer = tls::IN_DRIVER.get();
    tls::IN_DRIVER.set(1);
    let result = call();
    tls::IN_DRIVER.set(outer);
    Status(result as u32)
}

struct Found {
    /// Zero if the driver in `module` has no such function.
    address: usize,
    module: &'static Module,
}

/// One of the driver's functions. The driver may be unloaded, and come back at another address.
pub struct Symbol {
    pub name: &'static CStr,
    found: AtomicPtr<Found>,
}

impl Symbol {
    pub const fn new(name: &'static CStr) -> Self {
        let found = AtomicPtr::new(null_mut());
        Self { name, found }
    }

    #[inline(always)]
    fn known(&self) -> Option<usize> {
        // SAFETY: only lasting values are stored.
        let found = unsafe { self.found.load(Acquire).as_ref() }?;
        found.module.is_loaded().then_some(found.address)
    }

    fn remember(&self, address: usize, object: &Object) {
        if lock::may_record() {
            let module = modules::note(object);
            let found = Box::leak(Box::new(Found { address, module }));
            self.found.store(found, Release);
            note_nvidias_modules();
            detect_vectors();
        }
    }

    /// That of the first export of this name.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        self.known().or_else(|| self.find_export())
    }

    #[cold]
    fn find_export(&self) -> Option<usize> {
        loader::refresh();
        let (object, found) = first_function(self.name)?;
        self.remember(found.address(), object);
        Some(found.address())
    }

    /// What the driver does not export, it may still give to one who asks.
    #[cold]
    fn find_anyhow(&self) -> Option<usize> {
        self.find_export().or_else(|| {
            let driver = last_provider()?;
            let address = lock::may_record().then(|| proc_address(driver, self.name))?;
            self.remember(address, driver);
            Some(address)
        })
    }

    /// # Safety
    /// The arguments must be valid for the function.
    #[inline]
    pub unsafe fn call<const N: usize>(&self, given: [usize; N]) -> Result<(), Status> {
        match self.known().or_else(|| self.find_anyhow()) {
            None => Err(Status::NO_DRIVER),
            Some(0) => Err(Status::UNSUPPORTED),
            // SAFETY: the caller's promise.
            Some(address) => unsafe { call_at(address, given) },
        }
    }
}

/// # Safety
/// The arguments must be valid for the function.
#[inline]
unsafe fn call_at<const N: usize>(address: usize, given: [usize; N]) -> Result<(), Status> {
    type DriverFn = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    let [a, b, c, d, e] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise; the calling convention ignores surplus registers.
    inside(|| unsafe { std::mem::transmute::<usize, DriverFn>(address)(a, b, c, d, e) }).ok()
}

/// Zero if the driver has no such function.
fn proc_address(driver: &Object, symbol: &CStr) -> usize {
    /// At this version, each function that the shim calls is the variant that it names.
    const VERSION: usize = 12000;
    let symbol = symbol.to_bytes();
    let name = [symbol.strip_suffix(b"_v2").unwrap_or(symbol), b"\0"].concat();
    let (mut found, mut detail) = (0_usize, 0_i32);
    let (place, detail) = (&raw mut found as usize, &raw mut detail as usize);
    let arguments = [name.as_ptr() as usize, place, VERSION, 0, detail];
    let forms = [c"cuGetProcAddress_v2", c"cuGetProcAddress"];
    let ask = forms.into_iter().find_map(|form| function_in(driver, form));
    // SAFETY: both forms take these arguments, and the older one ignores the last.
    match ask.map(|ask| unsafe { call_at(ask.address(), arguments) }) {
        Some(Ok(())) => found,
        _ => 0,
    }
}

/// Libraries that load the driver themselves often have variables of the same names.
fn function_in(object: &Object, name: &CStr) -> Option<Definition> {
    let found = object.find(name)?;
    (found.is_function() && !next::is_any_shim(object)).then_some(found)
}

/// Whatever offers the driver's API has one of these.
pub const DEFINING_SYMBOLS: [&CStr; 4] = [
    c"cuInit",
    c"cuMemAlloc_v2",
    c"cuGetProcAddress",
    c"cuGetProcAddress_v2",
];

/// The driver, whatever its file is called: a library that forwards to it is loaded before it.
fn last_provider() -> Option<&'static Object> {
    let provides = |object: &&Object| {
        (DEFINING_SYMBOLS.iter()).any(|name| function_in(object, name).is_some())
    };
    let providers = loader::shim().successors().filter(provides);
    providers.max_by_key(|object| Nvidia::of(object.path()) == Some(Nvidia::Driver))
}

static PROVIDER: AtomicPtr<Module> = AtomicPtr::new(null_mut());

/// The module that [`last_provider`] last gave.
pub fn provider() -> Option<&'static Module> {
    // SAFETY: modules are never freed.
    unsafe { PROVIDER.load(Acquire).as_ref() }
}

static MUST_STAY: AtomicBool = AtomicBool::new(false);

/// The shim has buffers to check at exit, so the driver must outlast a `dlclose`.
pub fn keep_loaded() {
    MUST_STAY.store(true, Release);
}

/// Pinning the driver waits for the loader's lock, so it is left until the program is about to.
pub fn before_dlclose() {
    if let Some(driver) = MUST_STAY.load(Acquire).then(last_provider).flatten() {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the loader keeps the path terminated, and the program is using the driver.
        unsafe { libc::dlopen(driver.path().as_ptr().cast(), flags) };
    }
}

/// The first function of this name after the shim's.
fn first_function(name: &CStr) -> Option<(&'static Object, Definition)> {
    let mut others = loader::shim().successors();
    others.find_map(|object| Some((object, function_in(object, name)?)))
}

/// A check must know their data, whether or not a stack has passed through them.
fn note_nvidias_modules() {
    for object in loader::objects().filter(|object| Nvidia::of(object.path()).is_some()) {
        modules::note(object);
    }
    if let Some(module) = last_provider().map(modules::note) {
        PROVIDER.store(ptr::from_ref(module).cast_mut(), Release);
    }
}

/// Calls the driver's function of this name with integer arguments, in an `unsafe` block.
macro_rules! call {
    ($name:literal $(, $argument:expr)*) => {{
        static SYMBOL: $crate::runtimes::cuda::driver::Symbol =
            $crate::runtimes::cuda::driver::Symbol::new($name);
        SYMBOL.call([$($argument as usize),*])
    }};
}

pub(super) use call;
