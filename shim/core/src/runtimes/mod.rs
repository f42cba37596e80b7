//! Runtimes that hand out resources other than malloc's blocks: CUDA, pools, and the operating
//! system.
//!
//! The scan, the diagnostics and the lifecycle know them only through this file, so a new runtime
//! joins each function here. Its hooks use its own module directly.

pub mod cuda;
pub mod inventory;
pub mod namespaces;
pub mod pools;
pub mod system;
mod vendor;

pub use vendor::{VendorCode, is_drivers_call};

use crate::sys::lock::{self, RawLock};
use crate::unwind::modules::Module;
use cuda::records::LEDGER;
use inventory::Inventory;
use pools::census::{self, Census};

/// Outermost first.
pub fn locks() -> impl Iterator<Item = &'static RawLock> {
    let locks = [pools::lock()].into_iter().chain(cuda::locks());
    locks.chain(system::locks())
}

/// In a forked child. The parent reports its own resources.
pub fn abandon() {
    pools::abandon_devices();
    cuda::abandon();
    system::abandon();
}

/// For a check. `Ok(None)` if the program has used no runtime, and the error says why the check is
/// incomplete.
pub fn inventory() -> Result<Option<Inventory>, &'static str> {
    let reason = "no device block was classified, as the process ended while it was recording one";
    let taken = LEDGER
        .is_in_use()
        .then(|| cuda::inventory::take().ok_or(reason));
    let taken = taken.transpose()?;
    Ok(match pools()? {
        Some(census) => pools::inventory::add(&census, taken),
        None => taken,
    })
}

/// For a check. `Ok(None)` if the program has had no pool.
pub fn pools() -> Result<Option<Census>, &'static str> {
    let taken = pools::is_in_use().then(|| Census::take().ok_or(census::INTERRUPTED));
    taken.transpose()
}

/// The library that has done the driver's work, whatever its file is called.
pub fn driver_module() -> Option<&'static Module> {
    cuda::driver::provider()
}

/// Ignores the resources that `value` points to or into. Returns whether there are any.
pub fn ignore(value: usize) -> bool {
    // A pool's block comes first, or its whole slab would be ignored.
    lock::may_record()
        && (pools::is_in_use() && pools::ignore(value)
            || LEDGER.is_in_use() && cuda::records::ignore(value))
}

/// False while a free would break something, such as a stream capture.
pub fn may_free_buffers() -> bool {
    !cuda::captures::any_capture()
}
