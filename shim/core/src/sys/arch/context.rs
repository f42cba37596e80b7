//! A signal handler's context. Each processor adds the methods for its registers. May run anywhere.

/// What the kernel passes to a signal handler.
#[repr(transparent)]
pub struct SignalContext(pub(super) libc::ucontext_t);

impl SignalContext {
    /// Whether the thread returns to a mask that has this signal.
    pub fn blocks(&self, signal: i32) -> bool {
        // SAFETY: the set is valid, and the kernel's part of it holds every signal.
        unsafe { libc::sigismember(&raw const self.0.uc_sigmask, signal) == 1 }
    }

    /// Takes a signal out of the mask that the thread returns to. `sigsuspend` and its kin let a
    /// signal in for one delivery only.
    pub fn unblock(&mut self, signal: i32) {
        // SAFETY: the set is valid, and the kernel's part of it holds every signal.
        unsafe { libc::sigdelset(&raw mut self.0.uc_sigmask, signal) };
    }
}
