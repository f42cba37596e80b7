//! Buffers that the program has freed and the driver still has. They wait here to show writes after
//! their free, or until their stream has reached the free, so that the program need not wait for it.

use super::session::{Pass, Patience, Session};
use super::{Obstacle, leave_unchecked, patterns};
use crate::config;
use crate::track::device::block::Block;
use crate::track::device::driver::{Status, call};
use crate::track::device::ledger;
use crate::unwind::StackId;
use cudarc::driver::sys::{CUevent_flags, CUresult};
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const MOST_BYTES: usize = 64 << 20;
const MOST_BUFFERS: usize = 1024;
/// With this many, a stream-ordered free does wait for the oldest.
const BACKLOG: usize = 4 * MOST_BUFFERS;
/// The driver needs room for itself too, so this much of the free memory is the limit.
const SHARE_OF_FREE_MEMORY: usize = 8;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

struct Held {
    block: Block,
    freed_at: StackId,
    /// For a stream-ordered free, an event that follows it.
    event: Option<usize>,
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

/// Whether the driver's allocation at `base` is one that the program has freed.
pub fn has(base: usize) -> bool {
    ledger::with(|ledger| ledger.quarantine.blocks().any(|block| block.base() == base))
}

fn budget() -> usize {
    let (mut free, mut total) = (0_usize, 0_usize);
    if config::get().poison {
        // SAFETY: the driver writes two words.
        let _ = unsafe { call!(c"cuMemGetInfo_v2", &raw mut free, &raw mut total) };
    }
    MOST_BYTES.min(free / SHARE_OF_FREE_MEMORY)
}

/// Takes a buffer that has been checked and poisoned, unless there is no room for it.
pub(super) fn hold(block: &Block, freed_at: StackId, pass: &Pass) -> bool {
    let budget = budget();
    let fits = is_open() && block.padding.allocated <= budget;
    if fits {
        let (block, event) = (*block, None);
        ledger::with(|ledger| {
            ledger.quarantine.push(Held {
                block,
                freed_at,
                event,
            })
        });
    }
    trim(budget, true, pass);
    fits
}

pub(super) fn hold_in_order(
    block: &Block,
    stream: usize,
    freed_at: StackId,
) -> Result<(), Obstacle> {
    let pass = Pass::take();
    if pass.is_err() && ledger::with(|ledger| ledger.quarantine.held.len()) >= BACKLOG {
        return Err(Obstacle::Capture);
    }
    let mut event = 0_usize;
    patterns::poison(block, stream)?;
    // SAFETY: the driver writes a handle, and the program has named the stream.
    unsafe {
        call!(
            c"cuEventCreate",
            &raw mut event,
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        )?;
        call!(c"cuEventRecord", event, stream)
            .inspect_err(|_| _ = call!(c"cuEventDestroy_v2", event))?;
    }
    let (block, event) = (*block, Some(event));
    ledger::with(|ledger| {
        ledger.quarantine.push(Held {
            block,
            freed_at,
            event,
        })
    });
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
        // SAFETY: the event is ours.
        let is_due = |event| !unsafe { call!(c"cuEventQuery", event) }.is_err_and(is_busy);
        if count < BACKLOG && !held.event.is_none_or(is_due) {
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
        let base = self.block.base();
        let session = Session::open(&self.block, pass);
        // SAFETY: the event and the stream are ours, and the program has freed the buffer.
        unsafe {
            let found = session
                .as_ref()
                .map_err(|&status| status)
                .and_then(|session| {
                    self.event
                        .map_or(Ok(()), |event| call!(c"cuEventSynchronize", event))?;
                    patience.map_or(Ok(()), |patience| session.await_work(patience))?;
                    self.inspect(session)
                });
            let _ = match (&session, self.event) {
                (Ok(session), Some(_)) => {
                    call!(c"cuMemFreeAsync", base, session.stream).and(session.finish())
                }
                _ => call!(c"cuMemFree_v2", base),
            };
            let _ = self.event.map(|event| call!(c"cuEventDestroy_v2", event));
            found
                .inspect_err(|&status| leave_unchecked(&self.block, status.into()))
                .ok()
        }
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
        let others = std::iter::from_fn(|| take(|held| held.block.place.context == context));
        for mut held in std::iter::once(first).chain(others) {
            let found = session
                .as_ref()
                .map_err(|&status| status)
                .and_then(|session| {
                    if let Some(event) = held.event {
                        // SAFETY: the event is ours.
                        unsafe { call!(c"cuEventQuery", event) }?;
                    }
                    held.inspect(session)
                });
            if let Err(status) = found {
                leave_unchecked(&held.block, status.into());
            }
        }
    }
}
