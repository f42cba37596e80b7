//! Stacks that the program provides for signal handlers and coroutines. May run in a signal
//! handler.

use crate::glibc::next::Next;
use crate::runtimes::system::mappings;
use crate::sys::arch::Call;
use crate::sys::{Span, kernel, signal};
use crate::threads::thread::Thread;
use crate::threads::thread_stacks;

static SIGALTSTACK: Next = Next::new(c"sigaltstack");
static MAKECONTEXT: Next = Next::new(c"makecontext");

pub(super) static NEXT: &[&Next] = &[&SIGALTSTACK, &MAKECONTEXT];

fn span_of(stack: &libc::stack_t) -> Span {
    stack.ss_sp as usize..(stack.ss_sp as usize).saturating_add(stack.ss_size)
}

pub unsafe extern "C" fn makecontext(call: &mut Call) -> usize {
    // SAFETY: libc is about to read the same field.
    let context = unsafe { &*(call.arguments[0] as *const libc::ucontext_t) };
    thread_stacks::note_nested(span_of(&context.uc_stack));
    MAKECONTEXT.address()
}

/// A crash handler maps such a stack once, and leaves the only pointer with the kernel. Any other
/// thread must unmap its own before it ends.
fn keep_for_main_thread(stack: &Span) {
    if kernel::tid() == kernel::pid() {
        mappings::excuse(stack.start);
    }
}

/// The shim's own alternate stack shows as none, and comes back when the program removes its own.
pub unsafe extern "C" fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> i32 {
    // SAFETY: the program's own call, which fills in `old` if it succeeds. The shim's stack stays
    // this thread's for as long as it lives.
    unsafe {
        let status = SIGALTSTACK.call([new as usize, old as usize]) as i32;
        let Some(ours) = Thread::current()
            .filter(|_| status == 0)
            .map(|thread| &thread.signal_stack)
        else {
            return status;
        };
        if let Some(old) = old.as_mut().filter(|old| span_of(old) == *ours) {
            (old.ss_sp, old.ss_size, old.ss_flags) = (std::ptr::null_mut(), 0, libc::SS_DISABLE);
        }
        if !new.is_null() {
            match signal::alternate_stack() {
                Some(theirs) => {
                    keep_for_main_thread(&theirs);
                    thread_stacks::note_nested(theirs);
                }
                None => signal::set_alternate_stack(ours.clone()),
            }
        }
        status
    }
}
