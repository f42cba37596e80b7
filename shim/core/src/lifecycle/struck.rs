//! Where a fatal signal struck the thread that it ends the process in. Runs in a check.
//!
//! The stack does not go through the depot, whose locks and heap the signal may have interrupted.

use super::requester::Requester;
use super::stopped_run;
use crate::config;
use crate::sys::pages::Reserve;
use crate::sys::signal;
use crate::threads::thread::Thread;
use crate::unwind::full_walk::Cursor;
use leakshim_schema::Ending;
use std::cell::RefCell;

static WALK_STACK: Reserve<{ 64 << 10 }> = Reserve::new();

/// The interrupted instruction, and then an address inside each call that led to it. Empty unless a
/// signal ends the process.
pub fn addresses(ending: &Ending, requester: Requester<'_>) -> Vec<usize> {
    let (Ending::Signal(_), Requester::Signal(context)) = (ending, requester) else {
        return Vec::new();
    };
    let registers = context.registers();
    let found = RefCell::new(vec![registers.pc()]);
    // The program that crashed may have damaged its unwind tables. A fault then ends only the walk,
    // but leaves its signal blocked.
    let mask = signal::set_mask(u64::MAX);
    stopped_run::guarded(WALK_STACK.span(), &|| {
        signal::set_mask(mask);
        let mut cursor = Cursor::new(registers, Thread::current().map_or(0..0, Thread::stack));
        for _ in 1..config::get().depth {
            if cursor.step().or_else(|| cursor.undo_wild_call()).is_none() {
                return;
            }
            found.borrow_mut().push(cursor.address());
        }
    });
    signal::set_mask(mask);
    found.into_inner()
}
