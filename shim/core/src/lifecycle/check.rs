//! Makes checks: the last, and those after which the program goes on. May be entered
//! anywhere, a signal handler that interrupted malloc included, and needs very little stack.

pub use super::requester::Requester;
use super::stopped_run::{Occasion, StoppedRun};
use super::{locks, process, struck, turn};
use crate::scan::sites::Sites;
use crate::scan::stop::World;
use crate::sys::arch::Registers;
use crate::sys::lock::{self, RawLock};
use crate::sys::stderr::{self, Line};
use crate::sys::{kernel, signal};
use crate::{config, dump};
use leakshim_schema::{Dump, Ending, Reason, Snapshot};
use std::cell::Cell;

/// The process's last check. Only the first call makes one.
#[inline(never)]
pub fn at_end(ending: Ending, requester: Requester<'_>) {
    let registers = Registers::capture();
    if !process::owns_its_memory() {
        return super::marks::note(leakshim_schema::marks::Event::VforkExit);
    }
    let (mask, errno) = (signal::set_mask(u64::MAX), kernel::errno());
    if matches!(requester, Requester::Hook) {
        crate::python::frames::wipe_dead_frames();
    }
    turn::take_last(|| _ = write_dump(requester, registers, true, &|| ending.clone(), &|_| {}));
    kernel::set_errno(errno);
    signal::set_mask(mask);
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
    if !lock::may_lock() || locks::all().any(RawLock::is_frozen_by_me) {
        return Err(Refusal::NotNow);
    }
    let (mask, errno) = (signal::set_mask(u64::MAX), kernel::errno());
    let outcome = match process::owns_its_memory().then(|| turn::take(|| check(registers))) {
        Some(Some(true)) => Ok(()),
        Some(Some(false)) => Err(Refusal::Failed),
        _ => Err(Refusal::Never),
    };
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
        let number = turn::next_snapshot_number();
        let ending = || {
            let reason = reason.clone();
            Ending::Running(Snapshot { number, reason })
        };
        write_dump(requester, registers, false, &ending, read)
    })
}

/// Runs `work` inside a check, writes nothing, and lets the program go on. [`describe`] gives it
/// the totals.
pub fn with_threads_stopped(requester: Requester<'_>, work: &dyn Fn(World)) -> Result<(), Refusal> {
    run_unwritten(requester, Occasion::GoesOn, work)
}

/// The same while the other threads run, for work that may be a little wrong or not be done at all.
pub fn beside_threads(requester: Requester<'_>, work: &dyn Fn(World)) {
    let _ = run_unwritten(requester, Occasion::Unnoticed, work);
}

fn run_unwritten(
    requester: Requester<'_>,
    occasion: Occasion,
    work: &dyn Fn(World),
) -> Result<(), Refusal> {
    while_running(&|registers| {
        let is_done = Cell::new(false);
        let run = StoppedRun {
            requester,
            registers,
            occasion,
            work: &|world| {
                work(world);
                is_done.set(true);
            },
            conclude: &|_| {},
        };
        run.execute();
        is_done.get()
    })
}

/// For use inside a check.
pub fn sites() -> Sites {
    Sites::collect(process::first_site_since_fork())
}

/// Inside a check: all that there is to say of the stopped process.
pub fn describe(world: &World, ending: Ending, requester: Requester<'_>) -> Dump {
    let struck = struck::addresses(&ending, requester);
    let process = process::describe().map(|(process, _)| process);
    let process = process.unwrap_or_default();
    let mut dump = dump::make(world, &sites(), process, ending, &struck);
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
        let dump = describe(&world, ending(), requester);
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
    let run = StoppedRun {
        requester,
        registers,
        occasion: if is_last {
            Occasion::Last
        } else {
            Occasion::GoesOn
        },
        work: &work,
        conclude: &conclude,
    };
    run.execute();
    is_written.get()
}
