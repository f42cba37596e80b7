//! Makes checks, one at a time: the last, and those after which the program goes on. May be entered
//! anywhere, a signal handler that interrupted malloc included, and needs very little stack.

use super::inspector::Inspection;
pub use super::requester::Requester;
use super::{fork, process};
use crate::config;
use crate::dump;
use crate::scan;
use crate::scan::stop::{Parking, World};
use crate::sys::arch::{Registers, thread_pointer};
use crate::sys::lock::{self, RawLock};
use crate::sys::stderr::{self, Line};
use crate::sys::{kernel, signal};
use leakshim_schema::{Dump, Ending, Reason, Snapshot};
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

/// The thread that is making the last check, or that has made it.
static ENDER: AtomicUsize = AtomicUsize::new(0);
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
/// Some thread is making a check. The last check leaves this set.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static SNAPSHOTS: AtomicU32 = AtomicU32::new(0);

/// In a forked child, which gets checks of its own.
pub fn reset() {
    ENDER.store(0, Relaxed);
    HAS_ENDED.store(false, Relaxed);
    IS_TAKEN.store(false, Relaxed);
    SNAPSHOTS.store(0, Relaxed);
}

pub fn has_ended() -> bool {
    HAS_ENDED.load(Acquire)
}

/// The process's last check. Only the first call makes one.
#[inline(never)]
pub fn at_end(ending: Ending, requester: Requester<'_>) {
    let registers = Registers::capture();
    if !process::owns_its_memory() {
        return super::marks::note(leakshim_schema::marks::Event::BorrowerExit);
    }
    let (mask, errno) = (signal::set_mask(u64::MAX), kernel::errno());
    match ENDER.compare_exchange(0, thread_pointer(), AcqRel, Acquire) {
        Ok(_) => {
            take_turn(|| false);
            write_dump(requester, registers, true, &|| ending.clone(), &|_| {});
            HAS_ENDED.store(true, Release);
        }
        Err(ender) if ender != thread_pointer() => yield_to_first_ending(),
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

/// Waits for any other thread's check, which can stop this thread meanwhile. Fails on `gives_up`.
fn take_turn(gives_up: impl Fn() -> bool) -> bool {
    let mut is_mine = false;
    kernel::wait_until(Duration::MAX, || {
        signal::set_mask(u64::MAX);
        if gives_up() {
            return true;
        }
        is_mine = !IS_TAKEN.swap(true, Acquire);
        if !is_mine {
            signal::set_mask(!Parking::SIGNALS);
        }
        is_mine
    });
    is_mine
}

/// Why no check was made of a program that goes on.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Refusal {
    /// A signal interrupted this thread inside one of the shim's locks, or inside `fork`. Ask
    /// again once it has moved on.
    NotNow,
    /// The process is ending, or is a `vfork` child.
    Never,
    /// The check ran out of memory or crashed.
    Failed,
}

/// Runs `check` when it is this thread's turn, and leaves no trace in its mask or `errno`.
#[inline(never)]
fn while_running(check: &dyn Fn(Registers) -> bool) -> Result<(), Refusal> {
    let registers = Registers::capture();
    if !lock::may_lock() || fork::locks().any(RawLock::is_frozen_by_me) {
        return Err(Refusal::NotNow);
    }
    let (mask, errno) = (signal::set_mask(u64::MAX), kernel::errno());
    let mut outcome = Err(Refusal::Never);
    if process::owns_its_memory() && take_turn(|| ENDER.load(Acquire) != 0) {
        outcome = check(registers).then_some(()).ok_or(Refusal::Failed);
        IS_TAKEN.store(false, Release);
    }
    kernel::set_errno(errno);
    signal::set_mask(mask);
    outcome
}

/// Writes the next numbered dump, and lets the program go on. `read` is shown the dump inside the
/// check, so it may keep only plain numbers.
pub fn snapshot(
    reason: &Reason,
    requester: Requester<'_>,
    read: &dyn Fn(&Dump),
) -> Result<(), Refusal> {
    while_running(&|registers| {
        let number = SNAPSHOTS.fetch_add(1, Relaxed) + 1;
        let ending = || {
            let reason = reason.clone();
            Ending::Running(Snapshot { number, reason })
        };
        write_dump(requester, registers, false, &ending, read)
    })
}

/// Runs `work` inside a check, writes nothing, and lets the program go on. [`describe`] gives it
/// the totals.
pub fn inspect(requester: Requester<'_>, work: &dyn Fn(World)) -> Result<(), Refusal> {
    while_running(&|registers| {
        let is_done = Cell::new(false);
        let inspection = Inspection {
            requester,
            registers,
            is_last: false,
            work: &|world| {
                work(world);
                is_done.set(true);
            },
            conclude: &|_| {},
        };
        inspection.carry_out();
        is_done.get()
    })
}

/// Inside a check: all that there is to say of the stopped process.
pub fn describe(world: &World, ending: Ending) -> Dump {
    let process = process::describe().map(|(process, _)| process);
    let mut dump = dump::assemble(scan::examine(world), process.unwrap_or_default(), ending);
    dump.suppressions = super::sanitizer::suppressions();
    dump
}

/// Returns whether the dump was written.
fn write_dump(
    requester: Requester<'_>,
    registers: Registers,
    is_last: bool,
    ending: &dyn Fn() -> Ending,
    read: &dyn Fn(&Dump),
) -> bool {
    // Where the dump went, or why it did not.
    let outcome = Cell::new(None::<Result<String, String>>);
    let work = |world: World| {
        let Some((_, destination)) = process::describe() else {
            return;
        };
        let dump = describe(&world, ending());
        // At the end the threads stay stopped until the dump is written: the program's statics
        // have been destroyed, and they would have no such time to run without us.
        let _stopped = Some(world).filter(|_| is_last);
        read(&dump);
        let shown = |path: &[u8]| String::from_utf8_lossy(path).into_owned();
        let written = destination.write(&dump);
        let written = written.inspect(|path| super::marks::dumped(&dump, path));
        outcome.set(Some(match written {
            Ok(path) => Ok(format!("wrote {}", shown(&path))),
            Err(cause) => {
                signal::discard_pending(libc::SIGXFSZ);
                let path = shown(&destination.path(dump.process.pid));
                Err(format!("cannot write {path}: {cause}"))
            }
        }));
    };
    let is_written = Cell::new(false);
    let conclude = |is_done| {
        let outcome = outcome.take();
        let outcome = match &outcome {
            Some(outcome) => outcome.as_deref().map_err(String::as_str),
            None if is_done => Ok("wrote the dump"),
            None => Err("no dump: the check ran out of memory or crashed"),
        };
        is_written.set(outcome.is_ok());
        match outcome {
            Ok(_) if config::get().quiet || !stderr::is_terminal() => {}
            Ok(text) | Err(text) => Line::new(format_args!("{text}")).print(),
        }
    };
    let inspection = Inspection {
        requester,
        registers,
        is_last,
        work: &work,
        conclude: &conclude,
    };
    inspection.carry_out();
    is_written.get()
}
