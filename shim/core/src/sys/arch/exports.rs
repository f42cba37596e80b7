//! What every processor's entry stubs have in common. May run anywhere.

/// The frame that a stub leaves on the stack: the caller's frame pointer, then its return address.
/// Unwinding starts here, so no frame of the shim is ever walked on the hot path.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(*const [usize; 2]);

impl Caller {
    /// The offsets in words from [`Self::base`] of the frame pointer, the return address, and
    /// the caller's stack pointer.
    pub const FP_SLOT: usize = 0;
    pub const PC_SLOT: usize = 1;
    pub const SP_SLOT: usize = 2;

    pub(super) fn at(frame: &[usize; 2]) -> Self {
        Self(frame)
    }

    /// A caller whose stack is the array, from the stub's frame upwards.
    #[cfg(test)]
    pub fn on(stack: &'static [usize]) -> Self {
        assert!(stack.len() >= Self::SP_SLOT);
        Self(stack.as_ptr().cast())
    }

    #[inline(always)]
    pub fn base(self) -> usize {
        self.0 as usize
    }

    /// The return address.
    #[inline(always)]
    pub fn pc(self) -> usize {
        // SAFETY: only a stub makes a `Caller`, and its frame outlives the body that gets it.
        unsafe { (*self.0)[Self::PC_SLOT] }
    }
}

/// What the body of an `export_or_defer` stub returns: a result, or else a function to jump to.
#[repr(C)]
pub struct Outcome {
    pub result: usize,
    pub defer_to: usize,
}
