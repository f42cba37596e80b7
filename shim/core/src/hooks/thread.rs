//! Learns where each thread was created, where its stack is, and whether it has been joined. Never
//! runs inside malloc.

use crate::glibc::next::Next;
use crate::runtimes::system::threads;
use crate::sys::arch::{Call, observe_and_jump};
use crate::sys::{kernel, lock, tls};
use crate::threads::thread;
use crate::threads::thread_stacks::{self, NewThread};
use crate::unwind::EntryPoint;
use crate::{lifecycle, runtimes};
use libc::pthread_attr_t;
use std::mem::MaybeUninit;

static CREATE: Next = Next::new(c"pthread_create");
static C11_CREATE: Next = Next::new(c"thrd_create");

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
    static FUNCTION: EntryPoint = EntryPoint(c"pthread_create");
    let [handle, attributes, routine, argument, ..] = call.arguments;
    // SAFETY: the program's own call, but for a start routine that leads on to the program's.
    unsafe {
        let real = |routine, argument| CREATE.call([handle, attributes, routine, argument]);
        create(&FUNCTION, call, attributes, [routine, argument], real)
    }
}

/// glibc does not pass this on to `pthread_create`'s export.
pub unsafe extern "C" fn thrd_create(call: &Call) -> usize {
    static FUNCTION: EntryPoint = EntryPoint(c"thrd_create");
    let [handle, routine, argument, ..] = call.arguments;
    // SAFETY: as for `pthread_create`.
    unsafe {
        let real = |routine, argument| C11_CREATE.call([handle, routine, argument]);
        create(&FUNCTION, call, 0, [routine, argument], real)
    }
}

/// `real` takes a start routine and its argument, writes the thread's handle to the call's first
/// argument, and returns zero if it succeeds.
///
/// # Safety
/// `attributes` must be null or initialised.
unsafe fn create(
    function: &'static EntryPoint,
    call: &Call,
    attributes: usize,
    [routine, argument]: [usize; 2],
    real: impl FnOnce(usize, usize) -> usize,
) -> usize {
    lifecycle::start();
    if !lock::may_record() {
        return real(routine, argument);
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
    // SAFETY: the defaults are initialised here, and the caller vouches for the others.
    unsafe {
        libc::pthread_attr_init(defaults.as_mut_ptr());
        let attributes = (attributes as *const pthread_attr_t).as_ref();
        read(
            attributes.map_or(defaults.as_ptr(), std::ptr::from_ref),
            &mut new_thread,
        );
    }
    let ticket = thread_stacks::announce(new_thread);
    if new_thread.is_joinable && !new_thread.is_drivers && lifecycle::is_in_charge() {
        kernel::keeping_errno(|| {
            threads::creating(ticket, thread::capture(function, call.caller()))
        });
    }
    tls::CREATING_THREAD.set(1);
    let status = real(begin as *const () as usize, ticket);
    tls::CREATING_THREAD.set(0);
    if status as i32 != 0 {
        thread_stacks::cancel(ticket);
        threads::released(ticket);
    } else {
        // SAFETY: libc has just written there.
        let handle = || unsafe { (call.arguments[0] as *const usize).read_volatile() };
        thread_stacks::confirm(ticket, handle);
    }
    status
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
            threads::released(ticket);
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
        pub(super) static NEXT: &[&Next] = &[&CREATE, &C11_CREATE, $(&$next),*];
        $(pub extern "C" fn $symbol(call: &mut Call) -> usize {
            observe_release(call, &$next)
        })*
    };
}

releases_result!(pthread_join => JOIN, pthread_tryjoin_np => TRY_JOIN,
    pthread_timedjoin_np => TIMED_JOIN, pthread_clockjoin_np => CLOCK_JOIN,
    pthread_detach => DETACH, thrd_join => C11_JOIN, thrd_detach => C11_DETACH);
