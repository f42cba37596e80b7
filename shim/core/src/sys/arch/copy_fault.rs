//! Recovers from a fault in each processor's `copy_words`. Runs in a signal handler.

use super::context::SignalContext;
use super::{COPY_LOAD, COPY_RETURN, copy_words};

/// If the fault was [`copy_words`]'s, makes it return early.
pub fn recover_from_copy(context: &mut SignalContext) -> bool {
    let start = copy_words as *const () as usize;
    let ours = context.pc() == start + COPY_LOAD;
    if ours {
        context.set_pc(start + COPY_RETURN);
    }
    ours
}
