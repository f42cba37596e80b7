//! What the shim's own work on the device needs: the right context, a stream that waits for no
//! other, and the certainty that no capture is under way. Runs with none of our locks held.

use super::event::Event;
use super::transfers;
use crate::runtimes::cuda::block::Block;
use crate::runtimes::cuda::captures::Permit;
use crate::runtimes::cuda::contexts;
use crate::runtimes::cuda::driver::{Attempt, Status, call};
use crate::runtimes::cuda::records::LEDGER;
use crate::sys::kernel;
use cudarc::driver::sys::{CUresult, CUstream_flags};
use leakshim_schema::Resource;
use std::time::Duration;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Wait {
    Forever,
    /// At exit, which must not come to wait for a kernel that never ends.
    Briefly,
}

/// When [`Wait::Briefly`] runs out.
pub struct Deadline(Duration);

impl Deadline {
    pub fn brief() -> Self {
        Self(kernel::clock(libc::CLOCK_MONOTONIC) + Duration::from_secs(2))
    }

    /// Repeats a query while the work is not ready, and there is time.
    pub fn poll(&self, query: impl Fn() -> Result<(), Status>) -> Result<(), Status> {
        let has_time = || kernel::clock(libc::CLOCK_MONOTONIC) < self.0;
        loop {
            match query() {
                Err(status) if status.is(CUresult::CUDA_ERROR_NOT_READY) && has_time() => {
                    kernel::yield_now()
                }
                other => return other,
            }
        }
    }
}

/// How a session has made its context current.
enum Entry {
    Needless,
    Pushed,
    Replaced(usize),
}

pub struct Session {
    /// The default one, if the driver will not make another.
    pub stream: usize,
    context: u32,
    entry: Entry,
}

impl Session {
    pub fn open(block: &Block, _: &Permit) -> Result<Self, Status> {
        let context = block.place.context;
        let own = contexts::active_handle(context);
        let (current, mut entry) = (contexts::current(), Entry::Needless);
        // Stream-ordered memory outlives its context, and any other will do then.
        if let Some(own) = own.filter(|&own| own != 0 && own != current) {
            // SAFETY: the context exists.
            unsafe {
                call!(c"cuCtxPushCurrent_v2", own)
                    .map(|()| entry = Entry::Pushed)
                    .or_instead(|| {
                        call!(c"cuCtxSetCurrent", own).map(|()| entry = Entry::Replaced(current))
                    })
                    .or_skip()?;
            }
        }
        let (mut stream, flags) = (0, CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the driver writes a handle.
        let created = unsafe { call!(c"cuStreamCreate", &raw mut stream, flags) };
        Ok(Self {
            stream: created.map_or(0, |()| stream),
            context,
            entry,
        })
    }

    /// The streams that the program has created in the context.
    fn programs_streams(&self) -> Vec<usize> {
        let is_stream = |block: &Block| {
            block.resource == Resource::Stream && block.place.context == self.context
        };
        let handle = |block: Block| block.value;
        LEDGER.with(|ledger| ledger.blocks().filter(is_stream).map(handle).collect())
    }

    /// Waits for what the program has queued in the context.
    pub fn await_work(&self, how_long: Wait) -> Result<(), Status> {
        let one_by_one = || {
            let mut streams = self.programs_streams().into_iter().chain([0]);
            streams.try_for_each(transfers::finish)
        };
        // SAFETY: takes nothing.
        let wait = || unsafe { call!(c"cuCtxSynchronize") }.or_instead(one_by_one);
        match how_long {
            Wait::Forever => wait(),
            Wait::Briefly => self.poll_work().or_instead(wait),
        }
    }

    fn poll_work(&self) -> Result<(), Status> {
        let deadline = Deadline::brief();
        for stream in self.programs_streams() {
            // SAFETY: the stream exists.
            deadline.poll(|| unsafe { call!(c"cuStreamQuery", stream) })?;
        }
        // An event on the legacy stream also follows every thread's own default stream.
        let event = Event::after(0)?;
        let done = deadline.poll(|| event.query());
        event.destroy();
        done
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
            let _ = match self.entry {
                Entry::Needless => Ok(()),
                Entry::Pushed => call!(c"cuCtxPopCurrent_v2", &raw mut popped),
                Entry::Replaced(earlier) => call!(c"cuCtxSetCurrent", earlier),
            };
        }
    }
}
