//! What is live in the thread that asks for a check. Runs in a check.

use crate::glibc::{self, loader};
use crate::scan::stop::ThreadState;
use crate::sys::arch::{RED_ZONE, Registers, SignalContext, thread_pointer};
use crate::sys::kernel;
use crate::threads::thread::Thread;
use crate::unwind::full_walk::Cursor;

/// How the thread came to ask, which decides how much of its stack is still live.
#[derive(Clone, Copy)]
pub enum Requester<'a> {
    /// The program called the shim.
    Hook,
    /// The program called the shim, which has yet to hand it this block, or to free it.
    Allocating(usize),
    /// The program made a client request, across which it keeps all its registers and its red zone.
    ClientRequest,
    /// The program called `exit`, which called the shim.
    ExitHandler,
    Signal(&'a SignalContext),
}

/// The thread's state as of the program's own last frame. The frames of the shim and of `exit` are left
/// out: their unused slots still hold pointers from earlier, deeper calls, which would hide leaks.
pub fn live_state(requester: Requester<'_>, registers: Registers) -> ThreadState {
    let own_stack = Thread::current().map_or(0..0, Thread::stack);
    let (mut state, cursor) = if let Requester::Signal(context) = requester {
        let cursor = Cursor::new(context.registers(), own_stack.clone());
        (ThreadState::signalled(thread_pointer(), context), cursor)
    } else {
        let mut cursor = Cursor::new(registers, own_stack.clone());
        let shim = loader::shim_span();
        while shim.contains(&cursor.address()) && cursor.step().is_some() {}
        if matches!(requester, Requester::ExitHandler) {
            cursor = past_exit(cursor.clone()).unwrap_or(cursor);
        }
        let mut state = ThreadState::in_call(thread_pointer(), cursor.registers);
        if matches!(requester, Requester::ClientRequest) && cursor.may_use_red_zone() {
            state.live_from -= RED_ZONE;
            state.stack_live_from = state.live_from;
        }
        if !matches!(requester, Requester::Allocating(_)) {
            state.skip_idle_frames(cursor.clone());
        }
        (state, cursor)
    };
    state.skip_interrupted_frames(cursor.clone(), &own_stack);
    state.find_own_stack(cursor, &own_stack);
    if let Requester::Allocating(block) = requester {
        state.registers.push(block);
    }
    state.tid = kernel::tid();
    state
}

/// Climbs out of the functions in which libc runs exit handlers, to the caller of `exit`.
fn past_exit(mut cursor: Cursor) -> Option<Cursor> {
    while glibc::code::contains(cursor.address()) {
        let is_exit = glibc::code::is_exit(cursor.address());
        cursor.step().filter(|()| !cursor.is_interrupted())?;
        if is_exit {
            return Some(cursor);
        }
    }
    None
}
