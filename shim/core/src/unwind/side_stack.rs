//! A stack for reading unwind tables, which takes several kilobytes that a coroutine or a signal
//! handler may not have. May run inside malloc.

use crate::sys::arch::call_on_stack;
use crate::sys::signal;

/// All zeroes are a valid one.
#[repr(C, align(16))]
pub struct SideStack([u8; 32 << 10]);

impl SideStack {
    /// Signals wait meanwhile: a garbage collector's handler expects the thread's own stack.
    pub fn run(&mut self, mut work: &mut dyn FnMut()) {
        extern "C" fn enter(work: usize) {
            // SAFETY: the argument is the closure below, which outlives the call.
            unsafe { (*(work as *mut &mut dyn FnMut()))() };
        }
        let (top, mut escape) = (self.0.as_mut_ptr_range().end as usize, 0);
        let mask = signal::set_mask(u64::MAX);
        // SAFETY: the stack is aligned, and borrowed for as long as it is in use.
        unsafe { call_on_stack(&raw mut work as usize, enter, top, &raw mut escape) };
        signal::set_mask(mask);
    }
}
