//! Buffers that the program has freed and the driver still has. They wait here to show writes after
//! their free, or until their stream has reached the free, so that the program need not wait for it.
//! Runs with none of our locks held.

use super::event::Event;
use super::session::{Deadline, Session, Wait};
use super::unchecked::{SkipReason, leave_unchecked};
use super::{patterns, transfers};
use crate::config;
use crate::runtimes::cuda::block::Block;
use crate::runtimes::cuda::captures::{Permit, await_permits};
use crate::runtimes::cuda::driver::{Attempt, Status, call};
use crate::sys::lock::{Lock, RawLock};
use crate::unwind::SiteId;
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
    freed_at: SiteId,
    /// For a stream-ordered free, an event that follows it.
    event: Option<Event>,
}

struct Quarantine {
    /// The oldest first.
    held: VecDeque<Held>,
    bytes: usize,
}

static QUARANTINE: Lock<Quarantine> = Lock::new(Quarantine::EMPTY);

pub fn lock() -> &'static RawLock {
    QUARANTINE.raw()
}

/// For a check. `None` if it could not freeze the list.
pub fn blocks() -> Option<Vec<Block>> {
    Some(QUARANTINE.frozen()?.blocks().collect())
}

pub fn abandon() {
    QUARANTINE.abandon(Quarantine::EMPTY);
}

impl Quarantine {
    const EMPTY: Self = Self {
        held: VecDeque::new(),
        bytes: 0,
    };

    fn size(&self) -> (usize, usize) {
        (self.held.len(), self.bytes)
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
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
    QUARANTINE.lock().take(is_wanted)
}

pub fn is_open() -> bool {
    !IS_CLOSED.load(Relaxed)
}

/// Whether the address lies in an allocation that the program has freed.
pub fn has(address: usize) -> bool {
    let is_around = |block: Block| address.wrapping_sub(block.base()) < block.padding.allocated;
    QUARANTINE.lock().blocks().any(is_around)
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

fn push(block: &Block, freed_at: SiteId, event: Option<Event>) {
    let held = Held {
        block: *block,
        freed_at,
        event,
    };
    QUARANTINE.lock().push(held);
}

/// Takes a buffer that has been checked and poisoned, unless there is no room for it.
pub(super) fn hold(block: &Block, freed_at: SiteId, permit: &Permit) -> bool {
    let budget = budget();
    let fits = is_open() && block.padding.allocated <= budget;
    if fits {
        push(block, freed_at, None);
    }
    trim(budget, true, permit);
    fits
}

/// Takes a buffer whose stream may still be using it. Fails if it cannot mark the place in the
/// stream, as happens when that belongs to another context than the current one.
pub(super) fn hold_in_order(
    block: &Block,
    stream: usize,
    freed_at: SiteId,
) -> Result<(), SkipReason> {
    let permit = Permit::take();
    if permit.is_none() && QUARANTINE.lock().held.len() >= BACKLOG {
        return Err(SkipReason::Capture);
    }
    patterns::poison(block, stream)?;
    push(block, freed_at, Some(Event::after(stream)?));
    if let Some(permit) = permit {
        trim(budget(), false, &permit);
    }
    Ok(())
}

/// Lets the oldest go until the rest fit. `cuMemFree` waits for the whole context, so it is called
/// only if the program's own call `may_wait`.
fn trim(budget: usize, may_wait: bool, permit: &Permit) {
    loop {
        let (count, bytes) = QUARANTINE.lock().size();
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
            return QUARANTINE.lock().push(held);
        }
        held.release(None, permit);
    }
}

impl Held {
    /// Returns whether it is damaged.
    fn inspect(&mut self, session: &Session) -> Result<bool, Status> {
        let guards = patterns::check_guards(&mut self.block, session, self.freed_at)?;
        Ok(patterns::check_poison(&self.block, session, self.freed_at)? || guards)
    }

    /// Checks it and gives it to the driver. Returns whether it was damaged, if that is known.
    fn release(mut self, how_long: Option<Wait>, permit: &Permit) -> Option<bool> {
        let session = Session::open(&self.block, permit);
        let session = session.as_ref().map_err(|&status| status);
        let found = session.and_then(|session| {
            let reached = self.event.as_ref().map_or(Ok(()), Event::wait);
            reached.or_instead(|| session.await_work(Wait::Forever))?;
            how_long.map_or(Ok(()), |how_long| session.await_work(how_long))?;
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
    let Some(permit) = Permit::take() else {
        return (0, QUARANTINE.lock().held.len());
    };
    let (mut damaged, mut unchecked) = (0, 0);
    while let Some(held) = take(|_| true) {
        match held.release(Some(Wait::Forever), &permit) {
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
    await_permits();
    empty();
    let status = retry();
    RETRIES.fetch_sub(1, SeqCst);
    status
}

/// These contexts have ended, with whatever a capture kept [`empty`] from releasing.
pub fn forget(contexts: &[u32]) {
    while let Some(held) = take(|held| contexts.contains(&held.block.place.context)) {
        leave_unchecked(&held.block, SkipReason::Capture);
    }
}

/// At exit. The buffers are checked but not freed, which could take for ever.
pub fn close() {
    IS_CLOSED.store(true, Relaxed);
    let Some(permit) = Permit::take() else { return };
    while let Some(first) = take(|_| true) {
        let context = first.block.place.context;
        let session = Session::open(&first.block, &permit);
        let session =
            session.and_then(|session| session.await_work(Wait::Briefly).and(Ok(session)));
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
