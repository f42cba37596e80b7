//! Learns where each thread's stack is, and whether its result is still wanted. Never runs inside
//! malloc.

use crate::glibc::next::Next;
use crate::sys::arch::{Call, observe_and_jump};
use crate::sys::{lock, tls};
use crate::threads::thread_stacks::{self, NewThread};
use crate::{lifecycle, runtimes};
use libc::pthread_attr_t;
use std::mem::MaybeUninit;

static CREATE: Next = Next::new(c"pthread_create");

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut i32) -> i32;
}

/// Fills in the stack that these attributes ask for, and whether the thread can be joined.
unsafe fn read(attributes: *const pthread_attr_t, new_thread: &mut NewThread) {
    let (mut start, mut provided_size, mut state) = (std::ptr::null_mut(), 0, 0);
    // SAFETY: the attributes are initialised.
    unsafe {
        libc::pthread_attr_getstack(attributes, &raw mut start, &raw mut provided_size);
        libc::pthread_attr_getstacksize(attributes, &raw mut new_thread.size);
        pthread_attr_getdetachstate(attributes, &raw mut state);
    }
    new_thread.start = start as usize;
    new_thread.is_joinable = state == libc::PTHREAD_CREATE_JOINABLE;
}

pub unsafe extern "C" fn pthread_create(call: &Call) -> usize {
    lifecycle::start();
    let [handle, attributes, routine, argument, ..] = call.arguments;
    // SAFETY: the program's own call, but for a start routine that leads on to the program's.
    unsafe {
        if !lock::may_record() {
            return CREATE.call(call.arguments);
        }
        let mut new_thread = NewThread {
            routine,
            argument,
            size: 0,
            start: 0,
            is_drivers: runtimes::is_drivers_call(call.caller().pc()),
            is_joinable: false,
        };
        let mut defaults = MaybeUninit::uninit();
        libc::pthread_attr_init(defaults.as_mut_ptr());
        read(
            if attributes == 0 {
                defaults.as_ptr()
            } else {
                attributes as _
            },
            &mut new_thread,
        );
        let ticket = thread_stacks::announce(new_thread);
        tls::CREATING_THREAD.set(1);
        let status = CREATE.call([handle, attributes, begin as *const () as usize, ticket]);
        tls::CREATING_THREAD.set(0);
        if status as i32 != 0 {
            thread_stacks::cancel(ticket);
        } else {
            thread_stacks::confirm(ticket, || (handle as *const usize).read_volatile());
        }
        status
    }
}

/// Jumps to the program's routine, so that no frame of ours stays under it.
#[unsafe(naked)]
extern "C" fn begin() {
    extern "C" fn enter(call: &mut Call) -> usize {
        let new_thread = thread_stacks::enter_new_thread(call.arguments[0]);
        call.arguments[0] = new_thread.argument;
        new_thread.routine
    }
    observe_and_jump!(enter)
}

/// A join that fails or is cancelled leaves the thread joinable, so these wait for the outcome.
fn observe_release(call: &mut Call, next: &Next) -> usize {
    extern "C" fn after(status: usize, ticket: usize, thread: usize) -> usize {
        // `thrd_success` is zero too.
        if status as i32 == 0 {
            thread_stacks::release_result(thread, ticket);
        }
        status
    }
    match thread_stacks::ticket_of(call.arguments[0]) {
        Some(ticket) => call.followed_by(next.address(), after, ticket),
        None => next.address(),
    }
}

macro_rules! releases_result {
    ($($symbol:ident => $next:ident),*) => {
        $(static $next: Next = Next::named(concat!(stringify!($symbol), "\0"));)*
        pub(super) static NEXT: &[&Next] = &[&CREATE, $(&$next),*];
        $(pub extern "C" fn $symbol(call: &mut Call) -> usize {
            observe_release(call, &$next)
        })*
    };
}

releases_result!(pthread_join => JOIN, pthread_tryjoin_np => TRY_JOIN,
    pthread_timedjoin_np => TIMED_JOIN, pthread_clockjoin_np => CLOCK_JOIN,
    pthread_detach => DETACH, thrd_join => C11_JOIN, thrd_detach => C11_DETACH);
