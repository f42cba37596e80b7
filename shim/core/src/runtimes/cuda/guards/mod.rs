//! Guard bytes around device buffers, and poison inside them. Runs in the driver hooks and in the
//! API, with none of our locks held, since it calls the driver and waits for it.

mod event;
mod patterns;
pub mod quarantine;
mod session;
mod transfers;
pub mod unchecked;

use super::block::Block;
use super::captures::Permit;
use super::contexts;
use super::padding::Padding;
use super::records::LEDGER;
use crate::config;
use crate::ledger::Tracked;
use crate::unwind::SiteId;
use cudarc::driver::sys::CUresult;
use leakshim_schema::settings::Guards;
pub use patterns::{Condition, exporters_padding};
use session::Session;
pub use session::Wait;
use unchecked::{SkipReason, leave_unchecked};

#[inline]
pub fn is_on() -> bool {
    let config = config::get();
    config.guards != Guards::Off || config.poison
}

/// Fills a new buffer, which starts where its allocation does, and moves it past its header.
/// One that was allocated on `stream` is filled there.
pub fn place(block: &mut Block, padding: Padding, stream: Option<usize>) {
    let value = block.value + usize::from(padding.header);
    let mut padded = Block {
        value,
        padding: Padding {
            is_filled: true,
            needs_no_context: stream.is_none() && contexts::current() == 0,
            ..padding
        },
        ..*block
    };
    let filled = match stream {
        Some(stream) => patterns::fill_new(&mut padded, stream).map_err(SkipReason::from),
        None => Permit::take()
            .ok_or(SkipReason::Capture)
            .and_then(|permit| {
                let session = Session::open(&padded, &permit)?;
                Ok(patterns::fill_new_now(&mut padded, &session)?)
            }),
    };
    match filled {
        Ok(()) => *block = padded,
        Err(reason) => {
            block.padding.allocated = padding.allocated;
            leave_unchecked(block, reason);
        }
    }
}

/// The program is freeing the buffer at `at`, on `stream` or else at once. Returns whether the
/// quarantine has taken it, in which case the driver must not be told.
pub fn retire(block: &mut Block, stream: Option<usize>, at: SiteId) -> bool {
    let in_order = |stream| quarantine::hold_in_order(block, stream, at);
    if stream.is_some_and(|stream| quarantine::is_open() && in_order(stream).is_ok()) {
        return true;
    }
    retire_now(block, stream, at).unwrap_or_else(|reason| {
        // The check at exit has seen any guards, and nothing is left to read the poison.
        let has_shut_down = reason == SkipReason::Driver(CUresult::CUDA_ERROR_DEINITIALIZED as u32);
        if !has_shut_down || block.awaits_check() {
            leave_unchecked(block, reason);
        }
        false
    })
}

fn retire_now(block: &mut Block, stream: Option<usize>, at: SiteId) -> Result<bool, SkipReason> {
    // Without a context the driver may refuse, and the program must hear of that.
    let may_hold = block.padding.needs_no_context || contexts::current() != 0;
    let permit = Permit::take().ok_or(SkipReason::Capture)?;
    // A default stream is that of the program's context, which the session may replace.
    stream.map_or(Ok(()), transfers::finish)?;
    let session = Session::open(block, &permit)?;
    if stream.is_none() {
        session.await_work(Wait::Forever)?;
    }
    patterns::check_guards(block, &session, at)?;
    if !config::get().poison {
        return Ok(false);
    }
    patterns::poison(block, session.stream)?;
    transfers::finish(session.stream)?;
    Ok(may_hold && quarantine::hold(block, at, &permit))
}

/// What a check of one buffer found: of its header, and of its footer.
pub type Conditions = [Condition; 2];

/// Checks the live buffers that `is_wanted` accepts, and reports damage at the stack `at`.
fn check_where(
    is_wanted: impl Fn(&Block) -> bool,
    how_long: Wait,
    at: SiteId,
    mut conclude: impl FnMut(&mut Block, Result<Conditions, SkipReason>),
) {
    let mut blocks: Vec<Block> = LEDGER.with(|ledger| {
        ledger
            .blocks()
            .filter(|block| block.has_guards() && is_wanted(block))
            .collect()
    });
    blocks.sort_unstable_by_key(|block| (block.place.context, block.value));
    let permit = Permit::take();
    for group in blocks.chunk_by_mut(|a, b| a.place.context == b.place.context) {
        let session = permit
            .as_ref()
            .ok_or(SkipReason::Capture)
            .and_then(|permit| {
                let session = Session::open(&group[0], permit)?;
                session.await_work(how_long)?;
                Ok(session)
            });
        for block in group {
            // Another thread may free it meanwhile, and then makes the check itself.
            let serial = |block: &Block| (block.site, block.size);
            let is_live = |block: &Block| {
                LEDGER
                    .find(block.key())
                    .is_some_and(|now| serial(&now) == serial(block))
            };
            let session = session.as_ref().map_err(|&reason| reason);
            let found = session.and_then(|session| Ok(patterns::read_guards(block, session)?));
            if is_live(block) {
                let conditions = found.map(|damage| patterns::report_guards(block, damage, at));
                conclude(block, conditions);
                LEDGER.with(|ledger| {
                    ledger
                        .live
                        .get_mut(&block.key())
                        .map(|now| now.padding = block.padding)
                });
            }
        }
    }
}

/// The last check of buffers that may never be freed: before their context or the process ends.
pub fn settle(is_ending: impl Fn(&Block) -> bool, how_long: Wait, at: SiteId) {
    check_where(is_ending, how_long, at, |block, conditions| {
        if let (Err(reason), false) = (conditions, block.padding.is_settled) {
            leave_unchecked(block, reason);
        }
        block.padding.is_settled = true;
    });
}

/// Waits for the work of the buffer's context, and checks its guards now.
pub fn check_one(address: usize, at: SiteId) -> Conditions {
    let mut found = [Condition::Unchecked; 2];
    if LEDGER.is_in_use() {
        check_where(
            |block| block.value == address,
            Wait::Forever,
            at,
            |_, conditions| {
                found = conditions.unwrap_or(found);
            },
        );
    }
    found
}

/// As [`check_one`] for every live buffer and every freed one that is held back. Returns how many
/// are damaged, and how many could not be checked.
pub fn check_all(at: SiteId) -> (usize, usize) {
    if !LEDGER.is_in_use() {
        return (0, 0);
    }
    let (mut damaged, mut unchecked) = quarantine::empty();
    check_where(
        |_| true,
        Wait::Forever,
        at,
        |_, conditions| match conditions {
            Ok(conditions) => damaged += usize::from(conditions.contains(&Condition::Damaged)),
            Err(_) => unchecked += 1,
        },
    );
    (damaged, unchecked)
}
