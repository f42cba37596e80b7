//! Makes a check and writes its dump. May be entered anywhere, a signal handler that interrupted
//! malloc included, and needs very little of the thread's stack.
//!
//! The work is done by a task that shares the process's memory and nothing else. It can trace the
//! threads, free descriptors, raise limits and catch faults without the program noticing, and if it
//! dies the program does not. Where no such task can be had, the requesting thread does the work.

use super::process;
use crate::config;
use crate::dump;
use crate::scan::memory::FaultHandlers;
use crate::scan::stop::{Parking, Target, ThreadState, World};
use crate::scan::{self, runtime};
use crate::sys::arch::{Registers, SignalContext, call_on_stack, clone_task, thread_pointer};
use crate::sys::lock::RawLock;
use crate::sys::pages::Reserve;
use crate::sys::signal::{self, Action};
use crate::sys::stderr::{self, Line};
use crate::sys::{Span, file, kernel, loader, tls};
use crate::track::thread::{self, Thread};
use crate::track::{self, host};
use crate::unwind::full_walk::Cursor;
use leakshim_schema::Ending;
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

/// How the thread came to ask, which decides how much of its stack is still live.
#[derive(Clone, Copy)]
pub enum Requester<'a> {
    /// The program called the shim.
    Hook,
    /// The program called `exit`, which called the shim.
    ExitHandler,
    Signal(&'a SignalContext),
}

/// The thread that is making a check, or that made the last.
static CHECKER: AtomicUsize = AtomicUsize::new(0);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

static COORDINATOR_STACK: Reserve<{ 64 << 10 }> = Reserve::new();
static TASK_STACK: Reserve<{ 32 << 10 }> = Reserve::new();
static WORK_STACK: Reserve<{ 256 << 10 }> = Reserve::new();

/// In a forked child, which gets a check of its own.
pub fn reset() {
    CHECKER.store(0, Relaxed);
    HAS_ENDED.store(false, Relaxed);
}

/// The process's last check. Only the first call makes one.
#[inline(never)]
pub fn at_end(ending: Ending, requester: Requester<'_>) {
    let registers = Registers::capture();
    if !process::owns_its_memory() {
        return;
    }
    let (mask, errno) = (signal::set_mask(u64::MAX), kernel::errno());
    match CHECKER.compare_exchange(0, thread_pointer(), AcqRel, Acquire) {
        Ok(_) => {
            guarded(COORDINATOR_STACK.span(), &|| {
                coordinate(&ending, requester, registers)
            });
            HAS_ENDED.store(true, Release);
        }
        Err(checker) if checker != thread_pointer() => yield_to_first_ending(),
        Err(_) => {}
    }
    kernel::set_errno(errno);
    signal::set_mask(mask);
}

/// Without the shim, the thread that came first would have ended the process by now, with its
/// own status.
fn yield_to_first_ending() {
    signal::set_mask(!Parking::SIGNALS);
    kernel::wait_until(Duration::MAX, || HAS_ENDED.load(Acquire));
    kernel::wait_until(Duration::from_secs(1), || false);
}

/// Runs `work` on `stack`, with the check's heap. Returns false if it faulted, panicked or ran
/// out of memory.
fn guarded(stack: Span, work: &dyn Fn()) -> bool {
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

struct Job<'a> {
    ending: &'a Ending,
    target: Target,
    requester: ThreadState,
    /// Set when the work is done.
    outcome: Cell<Option<Outcome>>,
}

/// Where the dump went, or why it did not.
enum Outcome {
    Written(Line),
    Failed(Line),
}

fn coordinate(ending: &Ending, requester: Requester<'_>, registers: Registers) {
    let job = Job {
        ending,
        target: Target::this_process(),
        requester: live_state(requester, registers),
        outcome: Cell::new(None),
    };
    hold_still();
    let parking = job.target.listed_as.map(|_| Parking::open(true));
    if !job.run_in_own_task() {
        job.run(false);
    }
    drop(parking);
    track::locks().into_iter().for_each(RawLock::thaw);
    host::RESIZES_HELD.store(false, Relaxed);
    match job.outcome.take() {
        Some(Outcome::Written(line)) if !config::get().quiet && stderr::is_terminal() => {
            line.print()
        }
        Some(Outcome::Written(_)) => {}
        Some(Outcome::Failed(line)) => line.print(),
        None => Line::new(format_args!(
            "no dump: the check ran out of memory or crashed"
        ))
        .print(),
    }
}

/// Keeps the threads from being stopped half-way through a change to something that a check reads.
fn hold_still() {
    const PATIENCE: Duration = Duration::from_secs(2);
    host::RESIZES_HELD.store(true, SeqCst);
    let is_me = |thread| Thread::current().is_some_and(|me| std::ptr::eq(me, thread));
    kernel::wait_until(PATIENCE, || {
        thread::all().all(|thread| is_me(thread) || thread.resizing[0].get() == 0)
    });
    for lock in track::locks() {
        lock.freeze(PATIENCE);
    }
}

/// The frames of the shim and of `exit` lie over dead ones, whose pointers show through the gaps.
fn live_state(requester: Requester<'_>, registers: Registers) -> ThreadState {
    let own_stack = Thread::current().map_or(0..0, Thread::stack);
    let (mut state, cursor) = if let Requester::Signal(context) = requester {
        let cursor = Cursor::new(context.registers(), own_stack.clone());
        (ThreadState::signalled(thread_pointer(), context), cursor)
    } else {
        let mut cursor = Cursor::new(registers, own_stack.clone());
        let shim = loader::locate(loader::shim_landmark()).map_or(0..0, |shim| shim.span());
        while shim.contains(&cursor.address()) && cursor.step().is_some() {}
        // `exit`, and the function in which it runs the handlers.
        let libc_frames = if matches!(requester, Requester::ExitHandler) {
            2
        } else {
            0
        };
        for _ in 0..libc_frames {
            if runtime::libc_span().contains(&cursor.address()) {
                cursor.step();
            }
        }
        (
            ThreadState::in_call(thread_pointer(), cursor.registers),
            cursor,
        )
    };
    state.find_own_stack(cursor, &own_stack);
    state
}

impl Job<'_> {
    /// Returns whether the work was done.
    fn run(&self, may_trace: bool) -> bool {
        let _handlers = FaultHandlers::install();
        guarded(WORK_STACK.span(), &|| {
            let Some((process, destination)) = process::describe() else {
                return;
            };
            // The threads stay stopped until the dump is written: the program's statics have
            // been destroyed, and they would have no such time to run without us.
            let world = World::stop(self.target, self.requester.clone(), may_trace);
            let dump = dump::assemble(scan::examine(&world), process, self.ending.clone());
            let shown = |path: &[u8]| String::from_utf8_lossy(path).into_owned();
            self.outcome.set(Some(match destination.write(&dump) {
                Ok(path) => Outcome::Written(Line::new(format_args!("wrote {}", shown(&path)))),
                Err(cause) => {
                    signal::discard_pending(libc::SIGXFSZ);
                    let path = shown(&destination.path(dump.process.pid));
                    Outcome::Failed(Line::new(format_args!("cannot write {path}: {cause}")))
                }
            }));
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
        let flags = (libc::CLONE_VM | libc::CLONE_VFORK) as usize;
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
        let outcome = self.outcome.take();
        // Emulators turn this kind of clone into a fork, so that only the status comes back.
        let is_done = outcome.is_some() || status == 0;
        let unnamed = || Outcome::Written(Line::new(format_args!("wrote the dump")));
        self.outcome.set(outcome.or_else(|| is_done.then(unnamed)));
        is_done
    }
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
    [0, 1, 3, 4, 5].into_iter().for_each(file::close);
    Action::calling(refuse, 0).install(libc::SIGSYS);
}
