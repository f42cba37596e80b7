//! Reads and answers a client request, in the layout that each processor's stub saves. May run anywhere.

use super::ClientRequest;
use super::exports::Caller;

impl ClientRequest {
    /// The request's number, and then its arguments.
    pub fn words(&self) -> [usize; 6] {
        // SAFETY: only the stub makes one of these, and a request's words outlive it.
        unsafe { self.words.read_unaligned() }
    }

    pub fn answer(&mut self, answer: usize) {
        self.answer = answer;
    }

    /// Its stack pointer is too low by [`super::request_stack_shift`].
    pub fn caller(&self) -> Caller {
        Caller::at(&self.frame)
    }
}
