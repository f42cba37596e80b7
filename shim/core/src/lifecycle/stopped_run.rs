//! Stops the program and runs a piece of work on it. May be entered anywhere, a signal handler that
//! interrupted malloc included, but by one thread at a time and with signals blocked.
//!
//! The work is done by a task that shares the process's memory and nothing else. It can trace the
//! threads, free descriptors, raise limits and catch faults without the program noticing, and if it
//! dies the program does not. Where no such task can be had, the requesting thread does the work.

use super::locks;
use super::requester::{Requester, live_state};
use crate::config;
use crate::heap::resizing::Pause;
use crate::scan::process_memory::FaultHandlers;
use crate::scan::stop::{Parking, Target, ThreadState, World};
use crate::sys::arch::{Registers, SignalContext, call_on_stack, clone_task};
use crate::sys::descriptors::{self, Open};
use crate::sys::pages::Reserve;
use crate::sys::signal::Action;
use crate::sys::{Span, file, kernel, tls};
use std::cell::Cell;
use std::time::Duration;

static COORDINATOR_STACK: Reserve<{ 64 << 10 }> = Reserve::new();
static TASK_STACK: Reserve<{ 32 << 10 }> = Reserve::new();
static WORK_STACK: Reserve<{ 256 << 10 }> = Reserve::new();

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Occasion {
    Last,
    GoesOn,
    /// The other threads are left running.
    Unnoticed,
}

pub struct StoppedRun<'a> {
    pub requester: Requester<'a>,
    /// Captured in a frame that lasts as long as the run.
    pub registers: Registers,
    pub occasion: Occasion,
    /// Runs with the check's heap. Traced threads go on as soon as it drops the world.
    pub work: &'a dyn Fn(World),
    /// Runs afterwards in the requesting thread, on a roomy stack, and learns whether the work came
    /// to its end. Emulators turn the task into a fork, so the work may have left no other trace.
    pub conclude: &'a dyn Fn(bool),
}

impl StoppedRun<'_> {
    pub fn execute(&self) {
        // Out here, so that the locks are given back even if the check is abandoned.
        let frozen = Cell::new(None);
        guarded(COORDINATOR_STACK.span(), &|| {
            // The frozen locks also keep a fork from copying the check's heap in mid-change.
            frozen.set(Some(hold_still()));
            (self.conclude)(self.coordinate());
        });
        drop(frozen);
    }

    fn coordinate(&self) -> bool {
        let is_unnoticed = self.occasion == Occasion::Unnoticed;
        let job = Job {
            work: self.work,
            target: match is_unnoticed {
                true => Target::this_process().left_running(),
                false => Target::this_process(),
            },
            requester: live_state(self.requester, self.registers),
            is_done: Cell::new(false),
        };
        let _parking = job
            .target
            .listed_as
            .map(|_| Parking::open(self.occasion == Occasion::Last));
        // In this thread, the work would borrow the signal handlers of those that are running.
        job.run_in_own_task() || !job.target.has_running_threads && job.run(false)
    }
}

/// Runs `work` on `stack`, with the check's heap. Returns false if it faulted, panicked or ran
/// out of memory.
pub(super) fn guarded(stack: Span, work: &dyn Fn()) -> bool {
    struct Frame<'a> {
        work: &'a dyn Fn(),
        escape: Cell<usize>,
    }
    extern "C" fn enter(frame: usize) {
        // SAFETY: the argument is the frame below, which outlives the call.
        let frame = unsafe { &*(frame as *const Frame<'_>) };
        tls::CHECK.set(frame.escape.get());
        (frame.work)();
    }
    let (outer, locks) = (tls::CHECK.get(), tls::LOCKS.get());
    let frame = Frame {
        work,
        escape: Cell::new(0),
    };
    // SAFETY: each of the stacks has one use, and there is one check at a time.
    let finished = unsafe {
        call_on_stack(
            &raw const frame as usize,
            enter,
            stack.end,
            frame.escape.as_ptr(),
        )
    };
    tls::CHECK.set(outer);
    tls::LOCKS.set(locks);
    finished != 0
}

/// Keeps the threads from being stopped half-way through a change to something that a check reads.
fn hold_still() -> impl Sized {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let pause = Pause::begin(TIMEOUT);
    // An array, since the check's heap may be used only while the check lasts.
    let mut frozen = [const { None }; 24];
    for (index, lock) in locks::of_records().enumerate() {
        frozen[index] = lock.freeze_for_check(TIMEOUT);
    }
    (frozen, pause)
}

struct Job<'a> {
    work: &'a dyn Fn(World),
    target: Target,
    requester: ThreadState,
    is_done: Cell<bool>,
}

impl Job<'_> {
    /// Returns whether the work was done.
    fn run(&self, is_own_task: bool) -> bool {
        let _handlers = FaultHandlers::install();
        guarded(WORK_STACK.span(), &|| {
            let descriptors = list_descriptors(if is_own_task { &SPARE } else { &[] });
            let mut world = World::stop(self.target, self.requester.clone(), is_own_task);
            world.descriptors = descriptors;
            (self.work)(world);
            self.is_done.set(true);
        })
    }

    fn run_in_own_task(&self) -> bool {
        extern "C" fn task(job: usize) -> i32 {
            // SAFETY: the argument is the job below, whose thread is suspended until we end.
            let job = unsafe { &*(job as *const Job<'_>) };
            kernel::process_control(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
            // In a new pid namespace the threads could not be named.
            if kernel::parent_pid() != job.target.pid {
                return 1;
            }
            make_room();
            i32::from(!job.run(true))
        }
        if self.target.listed_as.is_some() {
            // Where Yama lets only ancestors trace, this admits the process's descendants.
            kernel::process_control(libc::PR_SET_PTRACER, self.target.pid as usize);
        }
        // With no exit signal, the program's SIGCHLD handler and `wait` never hear of the task.
        // Nor does a debugger.
        let flags = (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_UNTRACED) as usize;
        let (escape, locks, mut status) = (tls::CHECK.get(), tls::LOCKS.get(), -1);
        // SAFETY: the stack has no other use, and `status` is an int.
        unsafe {
            if let pid @ 1.. = clone_task(
                flags,
                TASK_STACK.span().end,
                task,
                &raw const *self as usize,
            ) {
                let _ = kernel::call(
                    libc::SYS_wait4,
                    [
                        pid as usize,
                        &raw mut status as usize,
                        libc::__WALL as usize,
                        0,
                    ],
                );
            }
        }
        // The task shared our thread-local words, and may have been killed at any point.
        tls::CHECK.set(escape);
        tls::LOCKS.set(locks);
        self.is_done.get() || status == 0
    }
}

/// The check's own task closes its copies of these, since the program may have used up all others.
const SPARE: [usize; 5] = [0, 1, 3, 4, 5];

/// Closes the `spare` descriptors. Returns all that were open, if they are tracked and can be listed.
fn list_descriptors(spare: &[usize]) -> Option<Vec<Open>> {
    let describe = |&number: &usize| descriptors::describe(number);
    let first = config::get().track_fds;
    let first = first.then(|| Vec::from_iter(spare.iter().filter_map(describe)));
    spare.iter().copied().for_each(file::close);
    let mut all = first?;
    all.extend(descriptors::numbers().ok()?.iter().filter_map(describe));
    all.sort_unstable_by_key(|open| open.number);
    Some(all)
}

/// Frees the check's own task from whatever the program has used up or forbidden.
fn make_room() {
    extern "C" fn refuse(_: i32, _: &libc::siginfo_t, context: &mut SignalContext) {
        context.fail_syscall(libc::EPERM);
    }
    for resource in [
        libc::RLIMIT_AS,
        libc::RLIMIT_DATA,
        libc::RLIMIT_NOFILE,
        libc::RLIMIT_FSIZE,
    ] {
        kernel::set_soft_limit(resource, usize::MAX);
    }
    // A limit of one byte also stops a core from being piped to a collector.
    kernel::set_soft_limit(libc::RLIMIT_CORE, 1);
    Action::calling(refuse, 0).install(libc::SIGSYS);
}
