//! An event of the shim's own. Runs with none of our locks held.

use crate::runtimes::cuda::driver::{Status, call};
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DISABLE_TIMING;

/// It is not destroyed when dropped, as it may have gone with its context.
pub struct Event(usize);

impl Event {
    /// One that follows all that is queued on the stream.
    pub fn after(stream: usize) -> Result<Self, Status> {
        let mut event = Self(0);
        // SAFETY: the driver writes a handle, and the program has named the stream.
        let recorded = unsafe {
            call!(c"cuEventCreate", &raw mut event.0, CU_EVENT_DISABLE_TIMING)?;
            call!(c"cuEventRecord", event.0, stream)
        };
        match recorded {
            Ok(()) => Ok(event),
            Err(status) => {
                event.destroy();
                Err(status)
            }
        }
    }

    pub fn query(&self) -> Result<(), Status> {
        // SAFETY: the event is ours.
        unsafe { call!(c"cuEventQuery", self.0) }
    }

    pub fn wait(&self) -> Result<(), Status> {
        // SAFETY: the event is ours.
        unsafe { call!(c"cuEventSynchronize", self.0) }
    }

    pub fn destroy(self) {
        // SAFETY: the event is ours.
        let _ = unsafe { call!(c"cuEventDestroy_v2", self.0) };
    }
}
