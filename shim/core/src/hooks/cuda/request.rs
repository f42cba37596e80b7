//! A call that the program is making to the driver. Runs in the driver hooks.

use super::entry::Entry;
use crate::events::watchers;
use crate::runtimes::cuda::captures::any_capture;
use crate::runtimes::cuda::driver::{self, Status};
use crate::runtimes::cuda::graphs::PER_THREAD_STREAM;
use crate::runtimes::cuda::guards;
use crate::sys::arch::Call;
use crate::unwind::SiteId;
use cudarc::driver::sys::CUresult;

pub struct Request<'a> {
    pub entry: &'static Entry,
    pub real: usize,
    pub call: &'a Call,
}

impl Request<'_> {
    pub fn argument(&self, index: usize) -> usize {
        self.call.arguments[index]
    }

    /// An `int` leaves the upper half of its register undefined.
    pub fn device(&self, index: usize) -> Option<u16> {
        (self.argument(index) as i32).try_into().ok()
    }

    /// The stream, by a name that means the same to the shim's own calls.
    pub fn stream(&self, index: usize) -> usize {
        match self.argument(index) {
            0 if self.entry.has_per_thread_stream() => PER_THREAD_STREAM as usize,
            stream => stream,
        }
    }

    pub fn as_call(&self) -> watchers::Call {
        watchers::Call {
            function: &self.entry.function,
            caller: self.call.caller(),
        }
    }

    pub fn site(&self) -> SiteId {
        self.as_call().site()
    }

    #[inline]
    pub fn forward(&self) -> Status {
        self.forward_with(&self.call.arguments)
    }

    #[inline(always)]
    pub fn forward_with(&self, arguments: &[usize; 6]) -> Status {
        let words = self.entry.stack_words.into();
        // SAFETY: the program's own call, but for sizes and addresses, which the driver checks.
        driver::inside(|| unsafe { self.call.pass_on(self.real, arguments, words) })
    }

    /// Forwards a call that needs memory, and again if the quarantine was in its way.
    #[inline(always)]
    pub fn obtain(&self, arguments: &[usize; 6]) -> Status {
        let status = self.forward_with(arguments);
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) && guards::is_on() && !any_capture() {
            return guards::quarantine::give_way(|| self.forward_with(arguments));
        }
        status
    }

    /// Replaces the word that the driver has just written through an argument.
    pub fn answer(&self, index: usize, value: usize) {
        // SAFETY: callers have read that word with `result`.
        unsafe { (self.argument(index) as *mut usize).write_unaligned(value) };
    }

    /// Forwards a call that gives something out, and shows that to `record` unless it is null.
    #[inline]
    pub fn acquire(&self, record: impl FnOnce(usize, SiteId)) -> Status {
        let site = self.site();
        let status = self.obtain(&self.call.arguments);
        if let Some(value) = self.result(0, status) {
            record(value, site);
        }
        status
    }

    /// The word that the driver has written through an argument, unless it is null.
    pub fn result(&self, index: usize, status: Status) -> Option<usize> {
        let place = Some(self.argument(index)).filter(|&place| place != 0);
        // SAFETY: callers name an argument through which success writes a word.
        let read = |place| unsafe { (place as *const usize).read_unaligned() };
        status
            .ok()
            .ok()
            .and(place)
            .map(read)
            .filter(|&value| value != 0)
    }
}
