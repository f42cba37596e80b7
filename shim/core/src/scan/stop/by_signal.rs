//! Stopping threads with a signal, where `ptrace` is denied. The handler runs in the stopped
//! threads; the rest runs in a check.
//!
//! The signal is one that glibc keeps for itself, so a program can neither block it nor wait for
//! it, short of a raw system call.

use super::ThreadState;
use super::arrivals::Arrivals;
use crate::sys::arch::{SignalContext, thread_pointer};
use crate::sys::kernel::{self, call};
use crate::sys::procfs::{Task, TaskStatus};
use crate::sys::signal::{self, Action, Handler};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// It may safely arrive late, when glibc's own handler is back.
const SIGNAL: i32 = crate::glibc::threads::RESERVED_SIGNAL;

/// A `siginfo_t` that tells the thread which system call it was seen in, and where.
#[repr(C)]
struct StopRequest {
    header: [i32; 6],
    syscall: usize,
    pc: usize,
    first_argument: usize,
    /// The kernel does not pass these on.
    rest: [usize; 10],
}

#[derive(Clone, Copy)]
struct Arrival {
    tid: i32,
    pointer: usize,
    context: *const SignalContext,
}

static ARRIVALS: Arrivals<Arrival> = Arrivals::new();
static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);
static IS_LAST_CHECK: AtomicBool = AtomicBool::new(false);

extern "C" fn park(number: i32, info: &libc::siginfo_t, context: &mut SignalContext) {
    if info.si_code != libc::SI_QUEUE {
        if let handler @ 2.. = GLIBC_HANDLER.load(Relaxed) {
            // SAFETY: this is the handler that ours replaced, and it takes the same arguments.
            unsafe { std::mem::transmute::<usize, Handler>(handler)(number, info, context) };
        }
        return;
    }
    ARRIVALS.wait(Arrival {
        tid: kernel::tid(),
        pointer: thread_pointer(),
        context,
    });
    // SAFETY: `request_stop` made this `info`.
    let summons = unsafe { &*std::ptr::from_ref(info).cast::<StopRequest>() };
    if context.syscall_was_interrupted() {
        if summons.pc == context.pc() {
            context.restart_syscall(summons.syscall, Some(summons.first_argument));
        } else if IS_LAST_CHECK.load(Relaxed) {
            // The process is about to end, and the thread need never learn of the interruption.
            kernel::sleep(Duration::from_secs(1));
        }
    }
}

/// While this lives, signalled threads stay parked. It belongs to the thread that asks for a check,
/// since the check's own task has other signal handlers.
pub struct Parking(Action);

impl Parking {
    /// What a thread must leave unblocked to be stopped in this way.
    pub const SIGNALS: u64 = signal::bit(SIGNAL);

    pub fn open(is_last_check: bool) -> Self {
        IS_LAST_CHECK.store(is_last_check, Relaxed);
        let (earlier, ours) = (
            Action::current(SIGNAL),
            Action::calling(park, libc::SA_ONSTACK | libc::SA_RESTART),
        );
        if earlier.handler != ours.handler {
            GLIBC_HANDLER.store(earlier.handler, Relaxed);
        }
        ARRIVALS.open();
        ours.install(SIGNAL);
        Self(earlier)
    }
}

impl Drop for Parking {
    fn drop(&mut self) {
        // Without a handler, a late summons would kill the process.
        if self.0.handler != libc::SIG_DFL {
            self.0.install(SIGNAL);
        }
        // SAFETY: `open` opened it.
        unsafe { ARRIVALS.close() };
    }
}

fn request_stop(pid: i32, task: Task, tid: i32) -> bool {
    let seen = task
        .blocked()
        .and_then(|blocked| Some((blocked.syscall?, blocked.pc, *blocked.arguments.first()?)));
    let (syscall, pc, first_argument) = seen.unwrap_or_default();
    let summons = StopRequest {
        header: [SIGNAL, 0, libc::SI_QUEUE, 0, 0, 0],
        syscall,
        pc,
        first_argument,
        rest: [0; 10],
    };
    let arguments = [
        pid as usize,
        tid as usize,
        SIGNAL as usize,
        &raw const summons as usize,
    ];
    // SAFETY: the kernel only reads the summons, which is as large as a siginfo_t.
    unsafe { call(libc::SYS_rt_tgsigqueueinfo, arguments) }.is_ok()
}

fn state_if_parked(tid: i32) -> Option<ThreadState> {
    // SAFETY: arrivals and their contexts last while the parking is open, as it is in a check.
    let (arrival, context) = unsafe {
        let arrival = ARRIVALS.find(|arrival| arrival.tid == tid)?;
        (arrival, &*arrival.context)
    };
    Some(ThreadState::signalled(arrival.pointer, context))
}

/// Takes from `left` the threads that stop or end within `timeout`, and adds the stopped ones to
/// `stopped`.
pub fn stop(
    pid: i32,
    left: &mut Vec<(Task, TaskStatus)>,
    timeout: Duration,
    stopped: &mut Vec<ThreadState>,
) {
    let mut signalled = Vec::new();
    let start = kernel::clock(libc::CLOCK_MONOTONIC);
    kernel::wait_until(timeout, || {
        let mut is_expecting = false;
        left.retain(|&(task, TaskStatus { tid, .. })| {
            if let Some(state) = state_if_parked(tid) {
                stopped.push(ThreadState { tid, ..state });
                return false;
            }
            let Some(status) = task.status().filter(|status| !status.is_dead) else {
                return false;
            };
            if status.blocked_signals & signal::bit(SIGNAL) == 0
                && !signalled.contains(&tid)
                && request_stop(pid, task, tid)
            {
                signalled.push(tid);
            }
            is_expecting |= signalled.contains(&tid);
            true
        });
        // glibc blocks every signal for a moment as a thread starts or ends.
        let is_past_moment = kernel::clock(libc::CLOCK_MONOTONIC) - start > timeout / 30;
        left.is_empty() || (!is_expecting && is_past_moment)
    });
}
