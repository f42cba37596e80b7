//! Finds the driver's functions, and makes the shim's own calls to them. Takes the loader's lock
//! the first time, so it must not be called with one of ours.

use crate::sys::elf::{Definition, Object};
use crate::sys::{loader, lock, next, tls};
use crate::unwind::modules::{self, Module};
use cudarc::driver::sys::CUresult;
use leakshim_schema::Nvidia;
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A `CUresult`, which a newer driver may give values that the enumeration lacks.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Status(pub u32);

impl Status {
    pub const SUCCESS: Self = Self(CUresult::CUDA_SUCCESS as u32);
    pub const NO_DRIVER: Self = Self(CUresult::CUDA_ERROR_NOT_INITIALIZED as u32);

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

    /// Whether no call could have succeeded: the driver has shut down, or a kernel has broken the
    /// context for good.
    pub fn is_final(self) -> bool {
        use CUresult::*;
        let broken = [
            CUDA_ERROR_DEINITIALIZED,
            CUDA_ERROR_ECC_UNCORRECTABLE,
            CUDA_ERROR_ILLEGAL_ADDRESS,
            CUDA_ERROR_LAUNCH_TIMEOUT,
            CUDA_ERROR_ASSERT,
        ];
        let kernel_faults =
            CUDA_ERROR_HARDWARE_STACK_ERROR as u32..=CUDA_ERROR_LAUNCH_FAILED as u32;
        broken.into_iter().any(|result| self.is(result)) || kernel_faults.contains(&self.0)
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
    pub fn address(&self) -> Option<usize> {
        // SAFETY: only lasting values are stored.
        match unsafe { self.found.load(Acquire).as_ref() } {
            Some(found) if found.module.is_loaded() => Some(found.address),
            _ => self.resolve(),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        loader::with_objects_fixed(|| {
            let (object, found) = first_function(self.name)?;
            let address = found.address();
            if lock::may_record() {
                let module = modules::note_at(object.landmark())?;
                let found = Box::leak(Box::new(Found { address, module }));
                self.found.store(found, Release);
                note_nvidias_modules();
            }
            Some(address)
        })
    }

    /// # Safety
    /// The arguments must be valid for the function.
    #[inline]
    pub unsafe fn call<const N: usize>(&self, given: [usize; N]) -> Result<(), Status> {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;
        let address = self.address().ok_or(Status::NO_DRIVER)?;
        let [a, b, c, d] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        // SAFETY: the caller's promise; the calling convention ignores surplus registers.
        inside(|| unsafe { std::mem::transmute::<usize, Function>(address)(a, b, c, d) }).ok()
    }
}

/// The first function of this name after the shim's. Libraries that load the driver themselves
/// often have variables of the same names. The loader's list must not be changing.
fn first_function(name: &CStr) -> Option<(&'static Object, Definition)> {
    let others = loader::shim().successors();
    let functions = others.filter_map(|object| Some((object, object.find(name)?)));
    { functions }.find(|(object, found)| found.is_function() && !next::is_any_shim(object))
}

/// A check must know their data, whether or not a stack has passed through them.
fn note_nvidias_modules() {
    for object in loader::objects().filter(|object| Nvidia::of(object.path()).is_some()) {
        modules::note_at(object.landmark());
    }
}

/// Calls the driver's function of this name with integer arguments, in an `unsafe` block.
macro_rules! call {
    ($name:literal $(, $argument:expr)*) => {{
        static SYMBOL: $crate::track::device::driver::Symbol =
            $crate::track::device::driver::Symbol::new($name);
        SYMBOL.call([$($argument as usize),*])
    }};
}

pub(super) use call;

pub fn current_context() -> Option<usize> {
    let mut context = 0_usize;
    // SAFETY: the driver writes a handle.
    unsafe { call!(c"cuCtxGetCurrent", &raw mut context) }.ok()?;
    (context != 0).then_some(context)
}

pub fn current_device() -> Option<u16> {
    let mut device = 0_i32;
    // SAFETY: the driver writes an int.
    unsafe { call!(c"cuCtxGetDevice", &raw mut device) }.ok()?;
    device.try_into().ok()
}

/// `None` if the driver will not say.
pub fn is_primary_context_active(device: u16) -> Option<bool> {
    let (mut flags, mut active) = (0_u32, 0_i32);
    // SAFETY: the driver writes two ints.
    unsafe {
        call!(
            c"cuDevicePrimaryCtxGetState",
            device,
            &raw mut flags,
            &raw mut active
        )
    }
    .ok()?;
    Some(active != 0)
}

/// The size of the allocation that `address` lies in.
pub fn allocation_size(address: usize) -> Option<usize> {
    let (mut base, mut size) = (0_usize, 0_usize);
    // SAFETY: the driver writes two words.
    unsafe {
        call!(
            c"cuMemGetAddressRange_v2",
            &raw mut base,
            &raw mut size,
            address
        )
    }
    .ok()?;
    Some(size)
}

/// The start of the allocation that `address` lies in. Unlike its size, this needs no context.
pub fn allocation_start(address: usize) -> Option<usize> {
    use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as START;
    let mut start = 0_usize;
    // SAFETY: for this attribute the driver writes a word.
    unsafe { call!(c"cuPointerGetAttribute", &raw mut start, START, address) }.ok()?;
    Some(start)
}

pub fn device_of_pointer(address: usize) -> Option<u16> {
    use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as ORDINAL;
    let mut device = 0_i32;
    // SAFETY: for this attribute the driver writes an int.
    unsafe { call!(c"cuPointerGetAttribute", &raw mut device, ORDINAL, address) }.ok()?;
    device.try_into().ok()
}

/// Asking never disturbs a capture.
pub fn is_capturing(stream: usize) -> bool {
    let mut status = 0_i32;
    // SAFETY: the driver writes an int, and the program has named the stream.
    unsafe { call!(c"cuStreamIsCapturing", stream, &raw mut status) }.is_ok() && status != 0
}
