//! The functions that open and close file descriptors. May run in a signal handler and in a `vfork`
//! child.
//!
//! Without `LEAKSHIM_TRACK_FDS` each hook only jumps on. With it, a function that opens is called
//! from a frame of ours that has no destructor, so a cancelled thread can be unwound through it.

use super::mapping;
use crate::glibc::next::Next;
use crate::lifecycle::{self, process};
use crate::runtimes::system::{OpenedBy, descriptors};
use crate::sys::arch::{Call, answer_call};
use crate::sys::{kernel, lock};
use crate::threads::thread;
use crate::unwind::EntryPoint;
use crate::{config, runtimes};
use std::ffi::c_int;
use std::ops::RangeInclusive;

/// How a function hands over what it has opened.
#[derive(Clone, Copy)]
enum Gives {
    Number,
    /// The same, unless that is its argument with this index, which was open already.
    NumberUnless(usize),
    /// In the two ints that its argument with this index points to.
    Pair(usize),
    Stream,
    Directory,
    /// As `SCM_RIGHTS` in the message that its second argument points to.
    Message,
}

/// A `vfork` child has descriptors of its own, but its parent's records.
fn is_tracking() -> bool {
    config::get().track_fds
        && lifecycle::is_in_charge()
        && lock::may_record()
        && kernel::pid() == process::pid()
}

/// # Safety
/// The call that was given `arguments` must have just returned `result`.
unsafe fn each_opened(
    gives: Gives,
    arguments: &[usize],
    result: usize,
    mut note: impl FnMut(c_int),
) {
    // SAFETY: a call that has succeeded has filled in what its arguments and its result point to.
    unsafe {
        match gives {
            Gives::Stream | Gives::Directory if result == 0 => {}
            Gives::Stream => note(libc::fileno(result as _)),
            Gives::Directory => note(libc::dirfd(result as _)),
            _ if (result as c_int) < 0 => {}
            Gives::NumberUnless(index) if result as c_int == arguments[index] as c_int => {}
            Gives::Number | Gives::NumberUnless(_) => note(result as c_int),
            Gives::Pair(index) => {
                let pair = (arguments[index] as *const [c_int; 2]).read_unaligned();
                pair.into_iter().for_each(note);
            }
            Gives::Message => each_received(arguments[1] as _, note),
        }
    }
}

/// # Safety
/// `recvmsg` must have just filled in the message.
unsafe fn each_received(message: *const libc::msghdr, mut note: impl FnMut(c_int)) {
    // SAFETY: the kernel has written these headers, and each has as much data as it states.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while !next.is_null() {
            let header = next.read_unaligned();
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let bytes = header.cmsg_len.saturating_sub(libc::CMSG_LEN(0) as usize);
                let numbers = libc::CMSG_DATA(next).cast::<c_int>();
                (0..bytes / size_of::<c_int>())
                    .for_each(|at| note(numbers.add(at).read_unaligned()));
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
}

/// # Safety
/// `call` must be the program's own call of `next`.
unsafe fn call_and_record(
    call: &Call,
    next: &Next,
    function: &'static EntryPoint,
    gives: Gives,
) -> usize {
    // SAFETY: the caller's promise.
    let result = unsafe { next.call(call.arguments) };
    let note = |number| {
        let Ok(number) = usize::try_from(number) else {
            return;
        };
        let by = match runtimes::is_drivers_call(call.caller().pc()) {
            true => OpenedBy::Driver,
            false => OpenedBy::Program,
        };
        descriptors::opened(number, by, thread::capture(function, call.caller()));
    };
    // SAFETY: it has just returned.
    kernel::keeping_errno(|| unsafe { each_opened(gives, &call.arguments, result, note) });
    result
}

fn only(number: c_int) -> Option<RangeInclusive<usize>> {
    usize::try_from(number).ok().map(|number| number..=number)
}

/// Takes the descriptors that a call is about to close off the records.
fn before_closing(closes: impl FnOnce() -> Option<RangeInclusive<usize>>) {
    if is_tracking() {
        kernel::keeping_errno(|| closes().map(descriptors::closing));
    }
}

fn of_stream(stream: usize) -> Option<RangeInclusive<usize>> {
    // SAFETY: libc is about to read the same stream.
    only((stream != 0).then(|| unsafe { libc::fileno(stream as _) })?)
}

fn of_directory(directory: usize) -> Option<RangeInclusive<usize>> {
    // SAFETY: libc is about to read the same directory stream.
    only((directory != 0).then(|| unsafe { libc::dirfd(directory as _) })?)
}

fn of_range([first, last, flags]: [usize; 3]) -> Option<RangeInclusive<usize>> {
    (flags as u32 & libc::CLOSE_RANGE_CLOEXEC == 0).then_some(first as u32 as _..=last as u32 as _)
}

fn is_duplicating([_, command, ..]: [usize; 6]) -> bool {
    matches!(command as c_int, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC)
}

/// Programs make these through `syscall`, since libc has no function for them or long had none.
fn opens_by_syscall([number, ..]: [usize; 6]) -> bool {
    use libc::*;
    [
        SYS_openat,
        SYS_openat2,
        SYS_memfd_create,
        SYS_eventfd2,
        SYS_epoll_create1,
        SYS_inotify_init1,
        SYS_accept4,
        SYS_socket,
        SYS_dup3,
        SYS_timerfd_create,
        SYS_pidfd_open,
        SYS_pidfd_getfd,
        SYS_io_uring_setup,
        SYS_perf_event_open,
        SYS_userfaultfd,
    ]
    .contains(&(number as c_long))
}

/// The body of a hook that returns the address to jump to.
macro_rules! record_or_jump {
    ($next:path, $name:expr, $gives:expr, $is_wanted:expr) => {{
        #[unsafe(naked)]
        extern "C" fn recorded() {
            extern "C" fn body(call: &Call) -> usize {
                static FUNCTION: EntryPoint = EntryPoint(Next::named($name).name);
                // SAFETY: the program's own call.
                unsafe { call_and_record(call, &$next, &FUNCTION, $gives) }
            }
            answer_call!(body)
        }
        match $is_wanted && is_tracking() {
            true => recorded as *const () as usize,
            false => $next.address(),
        }
    }};
}

/// Gives the table of hooks to a macro. Each row has a function's other names after its own.
#[macro_export]
macro_rules! with_descriptor_functions {
    ($use:ident) => {
        $use! {
            opens {
                open | open64 | __open_2 | __open64_2 => Number;
                openat | openat64 | __openat_2 | __openat64_2 => Number;
                creat | creat64 => Number;
                mkstemp | mkstemp64 => Number;
                mkostemp | mkostemp64 => Number;
                mkstemps | mkstemps64 => Number;
                mkostemps | mkostemps64 => Number;
                shm_open => Number;
                memfd_create => Number;
                posix_openpt => Number;
                dup => Number;
                dup2 => NumberUnless(0);
                dup3 => Number;
                fcntl | fcntl64 => Number, if is_duplicating;
                socket => Number;
                accept => Number;
                accept4 => Number;
                socketpair => Pair(3);
                recvmsg => Message;
                pipe => Pair(0);
                pipe2 => Pair(0);
                eventfd => Number;
                epoll_create => Number;
                epoll_create1 => Number;
                timerfd_create => Number;
                signalfd => NumberUnless(0);
                inotify_init => Number;
                inotify_init1 => Number;
                fanotify_init => Number;
                fopen | fopen64 => Stream;
                freopen | freopen64 => Stream;
                tmpfile | tmpfile64 => Stream;
                setmntent => Stream;
                opendir => Directory;
            }
            closes {
                close => |[number, ..]| only(number as c_int);
                fclose => |[stream, ..]| of_stream(stream);
                pclose => |[stream, ..]| of_stream(stream);
                endmntent => |[stream, ..]| of_stream(stream);
                closedir => |[directory, ..]| of_directory(directory);
                closefrom => |[first, ..]| Some((first as c_int).max(0) as usize..=usize::MAX);
                close_range => |[first, last, flags, ..]| of_range([first, last, flags]);
            }
        }
    };
}

macro_rules! define_hooks {
    (opens {$($name:ident $(| $alias:ident)* => $gives:ident $(($index:literal))? $(, if $filter:ident)?;)*}
     closes {$($closer:ident => $closes:expr;)*}) => {
        #[allow(non_upper_case_globals)]
        mod next {
            use super::Next;
            $(define_hooks!(@next $name $($alias)*);)*
            define_hooks!(@next syscall popen $($closer)*);
        }
        pub(super) static NEXT: &[&Next] =
            &[&next::syscall, &next::popen, $(&next::$name, $(&next::$alias,)*)* $(&next::$closer),*];
        $(define_hooks!(@open $name, [$name $($alias)*], Gives::$gives $(($index))?,
            |_arguments: [usize; 6]| true $(&& $filter(_arguments))?);)*
        $(pub extern "C" fn $closer(call: &mut Call) -> usize {
            let closes: fn([usize; 6]) -> Option<RangeInclusive<usize>> = $closes;
            before_closing(|| closes(call.arguments));
            next::$closer.address()
        })*
    };
    (@next $($symbol:ident)*) => {
        $(pub static $symbol: Next = Next::named(concat!(stringify!($symbol), "\0"));)*
    };
    (@open $name:ident, [$($symbol:ident)*], $gives:expr, $filter:expr) => {
        $(pub extern "C" fn $symbol(call: &mut Call) -> usize {
            let is_wanted: fn([usize; 6]) -> bool = $filter;
            record_or_jump!(next::$symbol, concat!(stringify!($name), "\0"), $gives, is_wanted(call.arguments))
        })*
    };
}

with_descriptor_functions!(define_hooks);

pub extern "C" fn syscall(call: &mut Call) -> usize {
    let [number, first, second, third, ..] = call.arguments;
    match number as libc::c_long {
        libc::SYS_close => before_closing(|| only(first as c_int)),
        libc::SYS_close_range => before_closing(|| of_range([first, second, third])),
        libc::SYS_munmap => mapping::before_unmapping(first, second, call.caller()),
        _ => {}
    }
    record_or_jump!(
        next::syscall,
        "syscall\0",
        Gives::Number,
        opens_by_syscall(call.arguments)
    )
}

pub extern "C" fn popen(call: &mut Call) -> usize {
    super::exec::before_popen(call);
    record_or_jump!(next::popen, "popen\0", Gives::Stream, true)
}
