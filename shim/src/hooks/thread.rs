//! Learns where each thread's stack is, and whether its result is still wanted. Never runs inside
//! malloc.

use crate::lifecycle;
use crate::sys::arch::{Call, export_answered, export_observed, observe_and_jump};
use crate::sys::next::Next;
use crate::sys::{lock, tls};
use crate::track::device;
use crate::track::thread_stacks::{self, Launch, Origin};
use libc::pthread_attr_t;
use std::mem::MaybeUninit;

static CREATE: Next = Next::new(c"pthread_create");
static JOIN: Next = Next::new(c"pthread_join");
static TRY_JOIN: Next = Next::new(c"pthread_tryjoin_np");
static TIMED_JOIN: Next = Next::new(c"pthread_timedjoin_np");
static DETACH: Next = Next::new(c"pthread_detach");

pub static NEXT: &[&Next] = &[&CREATE, &JOIN, &TRY_JOIN, &TIMED_JOIN, &DETACH];

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut i32) -> i32;
}

export_answered!("pthread_create", create);

/// The stack that these attributes ask for, and whether the thread can be joined.
unsafe fn read(attributes: *const pthread_attr_t, launch: &mut Launch) -> bool {
    let (mut start, mut provided_size, mut guard, mut state) = (std::ptr::null_mut(), 0, 0, 0);
    // SAFETY: the attributes are initialised.
    unsafe {
        libc::pthread_attr_getstack(attributes, &raw mut start, &raw mut provided_size);
        libc::pthread_attr_getstacksize(attributes, &raw mut launch.size);
        libc::pthread_attr_getguardsize(attributes, &raw mut guard);
        pthread_attr_getdetachstate(attributes, &raw mut state);
    }
    // glibc keeps the end of a provided stack, and subtracts the size even from a null one.
    let is_provided = (start as usize).wrapping_add(provided_size) != 0;
    launch.start = start as usize;
    launch.origin = match guard {
        _ if is_provided => Origin::Provided,
        0 => Origin::Unguarded,
        _ => Origin::Guarded,
    };
    state == libc::PTHREAD_CREATE_JOINABLE
}

unsafe extern "C" fn create(call: &Call) -> usize {
    lifecycle::start();
    let [handle, attributes, routine, argument, ..] = call.arguments;
    // SAFETY: the program's own call, but for a start routine that leads on to the program's.
    unsafe {
        if !lock::may_record() {
            return CREATE.call(call.arguments);
        }
        let mut launch = Launch {
            routine,
            argument,
            origin: Origin::Guarded,
            size: 0,
            start: 0,
            is_nvidias: device::is_nvidias_call(call.caller().pc()),
        };
        let mut defaults = MaybeUninit::uninit();
        libc::pthread_attr_init(defaults.as_mut_ptr());
        let joinable = read(
            if attributes == 0 {
                defaults.as_ptr()
            } else {
                attributes as _
            },
            &mut launch,
        );
        let ticket = thread_stacks::announce(launch);
        tls::CREATING_THREAD.set(1);
        let status = CREATE.call([handle, attributes, begin as *const () as usize, ticket]);
        tls::CREATING_THREAD.set(0);
        if status as i32 != 0 {
            thread_stacks::cancel(ticket);
        } else if joinable && crate::sys::kernel::is_readable(handle) {
            // The new thread may already have freed the place that its handle was written to.
            thread_stacks::set_joinable((handle as *const usize).read_volatile(), true);
        }
        status
    }
}

/// Jumps to the program's routine, so that no frame of ours stays under it.
#[unsafe(naked)]
extern "C" fn begin() {
    extern "C" fn enter(call: &mut Call) -> usize {
        let launch = thread_stacks::enter_launched(call.arguments[0]);
        call.arguments[0] = launch.argument;
        launch.routine
    }
    observe_and_jump!(enter)
}

macro_rules! releases_result {
    ($($symbol:literal => $next:ident),*) => {$(
        const _: () = {
            extern "C" fn observe(call: &mut Call) -> usize {
                thread_stacks::set_joinable(call.arguments[0], false);
                $next.address()
            }
            export_observed!($symbol, observe);
        };
    )*};
}

releases_result!("pthread_join" => JOIN, "pthread_tryjoin_np" => TRY_JOIN,
    "pthread_timedjoin_np" => TIMED_JOIN, "pthread_detach" => DETACH);
