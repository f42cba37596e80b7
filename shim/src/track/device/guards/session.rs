//! What the shim's own work on the device needs: the right context, a stream that waits for no
//! other, and the certainty that no capture is under way.

use super::Obstacle;
use crate::sys::kernel;
use crate::track::device::block::Block;
use crate::track::device::driver::{self, Status, call};
use crate::track::device::{graphs, ledger};
use cudarc::driver::sys::{CUresult, CUstream_flags};
use leakshim_schema::Resource;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

static PASSES: AtomicUsize = AtomicUsize::new(0);

/// While a thread has one, no capture begins and no context ends. Waiting for a context would ruin
/// a capture in it, and so would many other calls.
pub struct Pass(());

impl Pass {
    pub fn take() -> Result<Self, Obstacle> {
        PASSES.fetch_add(1, SeqCst);
        let pass = Self(());
        if graphs::any_capture() {
            Err(Obstacle::Capture)
        } else {
            Ok(pass)
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        PASSES.fetch_sub(1, SeqCst);
    }
}

/// Lets other threads finish with their passes. One may be waiting for a kernel that waits for this
/// thread, so there is a limit.
pub fn await_others() {
    kernel::wait_until(Duration::from_secs(10), || PASSES.load(SeqCst) == 0);
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Patience {
    Endless,
    /// At exit, which must not come to wait for a kernel that never ends.
    Brief,
}

pub struct Session {
    pub stream: usize,
    context: u32,
    has_pushed: bool,
}

impl Session {
    pub fn open(block: &Block, _: &Pass) -> Result<Self, Status> {
        let own = ledger::with(|ledger| {
            let mut all = ledger.contexts.all.iter();
            all.find(|context| context.is_active && context.place.context == block.place.context)
                .copied()
        });
        // Stream-ordered memory outlives its context, and any other will do then.
        let other = own
            .map(|context| context.handle)
            .filter(|&own| driver::current_context() != Some(own));
        if let Some(context) = other {
            // SAFETY: the context exists.
            unsafe { call!(c"cuCtxPushCurrent_v2", context) }?;
        }
        let mut session = Self {
            stream: 0,
            context: block.place.context,
            has_pushed: other.is_some(),
        };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING;
        // SAFETY: the driver writes a handle.
        unsafe { call!(c"cuStreamCreate", &raw mut session.stream, flags) }?;
        Ok(session)
    }

    /// Waits for what the shim has queued.
    pub fn finish(&self) -> Result<(), Status> {
        // SAFETY: the stream is ours.
        unsafe { call!(c"cuStreamSynchronize", self.stream) }
    }

    /// Waits for what the program has queued in the context.
    pub fn await_work(&self, patience: Patience) -> Result<(), Status> {
        if patience == Patience::Endless {
            // SAFETY: takes nothing.
            return unsafe { call!(c"cuCtxSynchronize") };
        }
        let is_stream = |block: &Block| {
            block.resource == Resource::Stream && block.place.context == self.context
        };
        let streams: Vec<Block> =
            ledger::with(|ledger| ledger.blocks().filter(is_stream).collect());
        let now = || kernel::clock(libc::CLOCK_MONOTONIC);
        let deadline = now() + Duration::from_secs(2);
        let poll = |query: &dyn Fn() -> Result<(), Status>| loop {
            match query() {
                Err(status) if status.is(CUresult::CUDA_ERROR_NOT_READY) && now() < deadline => {
                    kernel::yield_now()
                }
                other => return other,
            }
        };
        let mut event = 0_usize;
        // SAFETY: the streams exist, and the event is ours.
        unsafe {
            for stream in streams {
                poll(&|| call!(c"cuStreamQuery", stream.value))?;
            }
            // An event on the legacy stream also follows every thread's own default stream.
            call!(c"cuEventCreate", &raw mut event, 0)?;
            let done = call!(c"cuEventRecord", event, 0)
                .and_then(|()| poll(&|| call!(c"cuEventQuery", event)));
            call!(c"cuEventDestroy_v2", event).and(done)
        }
    }

    pub fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Status> {
        // SAFETY: `bytes` has room, and stays borrowed until the copy is done.
        unsafe {
            call!(
                c"cuMemcpyDtoHAsync_v2",
                bytes.as_mut_ptr(),
                address,
                bytes.len(),
                self.stream
            )
        }?;
        self.finish()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut popped = 0_usize;
        // SAFETY: the stream is ours, and so is the top of the thread's stack of contexts.
        unsafe {
            if self.stream != 0 {
                let _ = call!(c"cuStreamDestroy_v2", self.stream);
            }
            if self.has_pushed {
                let _ = call!(c"cuCtxPopCurrent_v2", &raw mut popped);
            }
        }
    }
}
