//! Buffers that the program has freed and the driver still has. They wait here to show writes after
//! their free, or until their stream has reached the free, so that the program need not wait for it.
//! Runs with none of our locks held.

use super::event::Event;
use super::session::{Deadline, Pass, Patience, Session, await_others};
use super::{Obstacle, leave_unchecked, patterns, transfers};
use crate::config;
use crate::track::device::block::Block;
use crate::track::device::driver::{Attempt, Status, call};
use crate::track::device::ledger;
use crate::unwind::StackId;
use cudarc::driver::sys::CUresult;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const MOST_BYTES: usize = 64 << 20;
const MOST_BUFFERS: usize = 1024;
/// With this many, a stream-ordered free does wait for the oldest.
const BACKLOG: usize = 4 * MOST_BUFFERS;
/// The driver needs room for itself too, so this much of the free memory is the limit.
const SHARE_OF_FREE_MEMORY: usize = 8;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
/// How many allocations are being tried again.
static RETRIES: AtomicUsize = AtomicUsize::new(0);

struct Held {
    block: Block,
    freed_at: StackId,
    /// For a stream-ordered free, an event that follows it.
    event: Option<Event>,
}

#[derive(Default)]
pub struct Quarantine {
    /// The oldest first.
    held: VecDeque<Held>,
    bytes: usize,
}

impl Quarantine {
    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.held.iter().map(|held| held.block)
    }

    fn push(&mut self, held: Held) {
        self.bytes += held.block.padding.allocated;
        self.held.push_back(held);
    }

    fn take(&mut self, is_wanted: impl Fn(&Held) -> bool) -> Option<Held> {
        let held = self.held.remove(self.held.iter().position(is_wanted)?)?;
        self.bytes -= held.block.padding.allocated;
        Some(held)
    }
}

fn take(is_wanted: impl Fn(&Held) -> bool) -> Option<Held> {
    ledger::with(|ledger| ledger.quarantine.take(is_wanted))
}

pub fn is_open() -> bool {
    !IS_CLOSED.load(Relaxed)
}

/// Whether the address lies in an allocation that the program has freed.
pub fn has(address: usize) -> bool {
    let is_around = |block: Block| address.wrapping_sub(block.base()) < block.padding.allocated;
    ledger::with(|ledger| ledger.quarantine.blocks().any(is_around))
}

fn budget() -> usize {
    if !config::get().poison || RETRIES.load(SeqCst) != 0 {
        return 0;
    }
    let (mut free, mut total) = (0_usize, 0_usize);
    // SAFETY: the driver writes two words.
    match unsafe { call!(c"cuMemGetInfo_v2", &raw mut free, &raw mut total) } {
        Ok(()) if total != 0 => MOST_BYTES.min(free / SHARE_OF_FREE_MEMORY),
        _ => MOST_BYTES,
    }
}

fn push(block: &Block, freed_at: StackId, event: Option<Event>) {
    let held = Held {
        block: *block,
        freed_at,
        event,
    };
    ledger::with(|ledger| ledger.quarantine.push(held));
}

/// Takes a buffer that has been checked and poisoned, unless there is no room for it.
pub(super) fn hold(block: &Block, freed_at: StackId, pass: &Pass) -> bool {
    let budget = budget();
    let fits = is_open() && block.padding.allocated <= budget;
    if fits {
        push(block, freed_at, None);
    }
    trim(budget, true, pass);
    fits
}

/// Takes a buffer whose stream may still be using it. Fails if it cannot mark the place in the
/// stream, as happens when that belongs to another context than the current one.
pub(super) fn hold_in_order(
    block: &Block,
    stream: usize,
    freed_at: StackId,
) -> Result<(), Obstacle> {
    let pass = Pass::take();
    if pass.is_err() && ledger::with(|ledger| ledger.quarantine.held.len()) >= BACKLOG {
        return Err(Obstacle::Capture);
    }
    patterns::poison(block, stream)?;
    push(block, freed_at, Some(Event::after(stream)?));
    if let Ok(pass) = pass {
        trim(budget(), false, &pass);
    }
    Ok(())
}

/// Lets the oldest go until the rest fit. `cuMemFree` waits for the whole context, so it is called
/// only if the program's own call `may_wait`.
fn trim(budget: usize, may_wait: bool, pass: &Pass) {
    loop {
        let (count, bytes) =
            ledger::with(|ledger| (ledger.quarantine.held.len(), ledger.quarantine.bytes));
        let is_full = count > MOST_BUFFERS || bytes > budget;
        let Some(held) = is_full
            .then(|| take(|held| may_wait || held.event.is_some()))
            .flatten()
        else {
            return;
        };
        let is_busy = |status: Status| status.is(CUresult::CUDA_ERROR_NOT_READY);
        let is_pending = |event: &Event| event.query().is_err_and(is_busy);
        if count < BACKLOG && held.event.as_ref().is_some_and(is_pending) {
            return ledger::with(|ledger| ledger.quarantine.push(held));
        }
        held.release(None, pass);
    }
}

impl Held {
    /// Returns whether it is damaged.
    fn inspect(&mut self, session: &Session) -> Result<bool, Status> {
        let guards = patterns::check_guards(&mut self.block, session, self.freed_at)?;
        Ok(patterns::check_poison(&self.block, session, self.freed_at)? || guards)
    }

    /// Checks it and gives it to the driver. Returns whether it was damaged, if that is known.
    fn release(mut self, patience: Option<Patience>, pass: &Pass) -> Option<bool> {
        let session = Session::open(&self.block, pass);
        let session = session.as_ref().map_err(|&status| status);
        let found = session.and_then(|session| {
            let reached = self.event.as_ref().map_or(Ok(()), Event::wait);
            reached.or_instead(|| session.await_work(Patience::Endless))?;
            patience.map_or(Ok(()), |patience| session.await_work(patience))?;
            self.inspect(session)
        });
        let base = self.block.base();
        // SAFETY: the stream is ours, and the program has freed the buffer.
        let _ = unsafe {
            match (session, &self.event) {
                (Ok(&Session { stream, .. }), Some(_)) => {
                    call!(c"cuMemFreeAsync", base, stream).and(transfers::finish(stream))
                }
                _ => Err(Status::UNSUPPORTED),
            }
            .or_instead(|| call!(c"cuMemFree_v2", base))
        };
        self.event.into_iter().for_each(Event::destroy);
        found
            .inspect_err(|&status| leave_unchecked(&self.block, status.into()))
            .ok()
    }
}

/// Checks every buffer and gives it to the driver, unless a capture is under way. Returns how many
/// were damaged, and how many could not be checked.
pub fn empty() -> (usize, usize) {
    let Ok(pass) = Pass::take() else {
        return (0, ledger::with(|ledger| ledger.quarantine.held.len()));
    };
    let (mut damaged, mut unchecked) = (0, 0);
    while let Some(held) = take(|_| true) {
        match held.release(Some(Patience::Endless), &pass) {
            Some(is_damaged) => damaged += usize::from(is_damaged),
            None => unchecked += 1,
        }
    }
    (damaged, unchecked)
}

/// The device is full, so the quarantine has no room until `retry` is done. Other threads may be in
/// the middle of releasing buffers, or of adding some.
pub fn give_way(retry: impl FnOnce() -> Status) -> Status {
    RETRIES.fetch_add(1, SeqCst);
    empty();
    await_others();
    empty();
    let status = retry();
    RETRIES.fetch_sub(1, SeqCst);
    status
}

/// These contexts have ended, with whatever a capture kept [`empty`] from releasing.
pub fn forget(contexts: &[u32]) {
    while let Some(held) = take(|held| contexts.contains(&held.block.place.context)) {
        leave_unchecked(&held.block, Obstacle::Capture);
    }
}

/// At exit. The buffers are checked but not freed, which could take for ever.
pub fn close() {
    IS_CLOSED.store(true, Relaxed);
    let Ok(pass) = Pass::take() else { return };
    while let Some(first) = take(|_| true) {
        let context = first.block.place.context;
        let session = Session::open(&first.block, &pass);
        let session =
            session.and_then(|session| session.await_work(Patience::Brief).and(Ok(session)));
        let deadline = Deadline::brief();
        let others = std::iter::from_fn(|| take(|held| held.block.place.context == context));
        for mut held in std::iter::once(first).chain(others) {
            let found = session
                .as_ref()
                .map_err(|&status| status)
                .and_then(|session| {
                    // The stream of the free may be another context's, which was not waited for.
                    let reach = |event: &Event| deadline.poll(|| event.query());
                    held.event.as_ref().map_or(Ok(()), reach).or_skip()?;
                    held.inspect(session)
                });
            if let Err(status) = found {
                leave_unchecked(&held.block, status.into());
            }
        }
    }
}
