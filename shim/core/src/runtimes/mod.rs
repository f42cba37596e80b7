//! Runtimes that hand out resources other than host blocks. There is one so far, CUDA.
//!
//! The scan, the diagnostics and the lifecycle know them only through this file, so a new runtime
//! joins each function here. Its hooks use its own module directly.

pub mod cuda;
pub mod inventory;
pub mod namespaces;
mod vendor;

pub use vendor::{VendorCode, is_drivers_call};

use crate::sys::lock::{self, RawLock};
use crate::unwind::modules::Module;
use cuda::records::LEDGER;
use inventory::Inventory;

/// Outermost first.
pub fn locks() -> [&'static RawLock; 6] {
    cuda::locks()
}

/// In a forked child. The parent reports its own resources.
pub fn abandon() {
    cuda::abandon();
}

/// For a check. `Ok(None)` if the program has used no runtime, and the error says why the check is
/// incomplete.
pub fn inventory() -> Result<Option<Inventory>, &'static str> {
    let reason = "no device block was classified, as the process ended while it was recording one";
    let taken = LEDGER
        .is_in_use()
        .then(|| cuda::inventory::take().ok_or(reason));
    taken.transpose()
}

/// The library that has done the driver's work, whatever its file is called.
pub fn driver_module() -> Option<&'static Module> {
    cuda::driver::provider()
}

/// Ignores the resources that `value` points to or into. Returns whether there are any.
pub fn ignore(value: usize) -> bool {
    LEDGER.is_in_use() && lock::may_record() && cuda::records::ignore(value)
}

/// False while a free would break something, such as a stream capture.
pub fn may_free_buffers() -> bool {
    !cuda::captures::any_capture()
}
