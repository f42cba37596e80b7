//! Which code belongs to a device's vendor rather than to the program. May run inside malloc and in
//! a check.

use crate::glibc::loader;
use crate::sys::elf::Object;
use crate::sys::tls;
use leakshim_schema::Nvidia;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum VendorCode {
    /// It keeps a copy of every address that it hands out, so its memory holds nothing.
    Driver,
    /// A layer over the driver, such as `libcudart`, that allocates on the device only for its caller.
    Runtime,
    /// One such as cuBLAS, whose handles lead to device memory of its own.
    Library,
}

impl VendorCode {
    /// By the path of a library.
    pub fn of(path: &[u8]) -> Option<Self> {
        Nvidia::of(path).map(|code| match code {
            Nvidia::Driver => Self::Driver,
            Nvidia::Runtime => Self::Runtime,
            Nvidia::Library => Self::Library,
        })
    }
}

/// Whether a thread, a mapping or a free that the code at `caller` is making is the vendor's.
pub fn is_drivers_call(caller: usize) -> bool {
    let is_vendors = |object: &Object| VendorCode::of(object.path()).is_some();
    tls::IN_DRIVER.get() != 0 || loader::locate(caller).is_some_and(is_vendors)
}
