//! Guard bytes around device buffers, and poison inside them. Runs in the driver hooks and in the
//! API, with none of our locks held, since it calls the driver and waits for it.

mod event;
mod patterns;
pub mod quarantine;
mod session;
mod transfers;

use super::block::Block;
use super::contexts;
use super::driver::Status;
use super::ledger::{self, Ledger};
use crate::config;
use crate::unwind::StackId;
use cudarc::driver::sys::CUresult;
use leakshim_schema::settings::Guards;
pub use patterns::{Condition, exporters_padding};
use session::{Pass, Session};
pub use session::{Patience, await_others};
use std::collections::BTreeMap;

/// The driver promises an alignment of 256 bytes, but gives 512, which textures need.
pub const HEADER: usize = 512;
pub const FOOTER: usize = 256;

/// How a buffer lies in what the driver allocated for it.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub allocated: usize,
    pub header: u16,
    pub footer: u16,
    /// The patterns are this process's, and are in place.
    pub is_filled: bool,
    /// They were left to a stream, which is worth nothing if the driver proves to ignore such work.
    was_queued: bool,
    /// It was allocated with no context current, so it can be freed with none.
    needs_no_context: bool,
    /// Its guards have had their last check, in case it is never freed.
    is_settled: bool,
    /// Whether damage to the header, and to the footer, has been reported.
    reported: [bool; 2],
}

/// Why a buffer was left unchecked.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Obstacle {
    Capture,
    NoRoom,
    /// The driver has no way to fill memory, or none to read it.
    Unsupported,
    Driver(u32),
    /// No check had come by the time of the dump.
    Pending,
}

impl From<Status> for Obstacle {
    fn from(status: Status) -> Self {
        match status {
            Status::CAPTURING => Self::Capture,
            Status::UNSUPPORTED => Self::Unsupported,
            _ => Self::Driver(status.0),
        }
    }
}

/// Counts of buffers, by their stack.
pub type Unchecked = BTreeMap<(StackId, Obstacle), u64>;

#[inline]
pub fn is_on() -> bool {
    let config = config::get();
    config.guards != Guards::Off || config.poison
}

impl Padding {
    /// What the settings ask for.
    pub fn wanted(may_have_header: bool) -> Self {
        let (header, footer) = match config::get().guards {
            Guards::Off => (0, 0),
            Guards::Both if may_have_header => (HEADER, FOOTER),
            _ => (0, FOOTER),
        };
        Self {
            header: header as u16,
            footer: footer as u16,
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        usize::from(self.header + self.footer)
    }
}

impl Block {
    /// The address as the driver knows it.
    pub fn base(&self) -> usize {
        self.value - usize::from(self.padding.header)
    }

    fn has_guards(&self) -> bool {
        self.padding.is_filled && self.padding.footer != 0
    }

    fn awaits_check(&self) -> bool {
        self.has_guards() && !self.padding.is_settled
    }
}

pub fn leave_unchecked(block: &Block, obstacle: Obstacle) {
    ledger::with(|ledger| *ledger.unchecked.entry((block.stack, obstacle)).or_default() += 1);
}

/// For a check: the buffers that were left unchecked, and those that still await their turn.
pub fn unchecked(ledger: &Ledger) -> Unchecked {
    let mut all = ledger.unchecked.clone();
    let live = ledger.blocks().filter(Block::awaits_check);
    for block in live.chain(ledger.quarantine.blocks()) {
        *all.entry((block.stack, Obstacle::Pending)).or_default() += 1;
    }
    all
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
        Some(stream) => patterns::fill_new(&mut padded, stream).map_err(Obstacle::from),
        None => Pass::take().and_then(|pass| {
            let session = Session::open(&padded, &pass)?;
            Ok(patterns::fill_new_now(&mut padded, &session)?)
        }),
    };
    match filled {
        Ok(()) => *block = padded,
        Err(obstacle) => {
            block.padding.allocated = padding.allocated;
            leave_unchecked(block, obstacle);
        }
    }
}

/// The program is freeing the buffer at `at`, on `stream` or else at once. Returns whether the
/// quarantine has taken it, in which case the driver must not be told.
pub fn retire(block: &mut Block, stream: Option<usize>, at: StackId) -> bool {
    let in_order = |stream| quarantine::hold_in_order(block, stream, at);
    if stream.is_some_and(|stream| quarantine::is_open() && in_order(stream).is_ok()) {
        return true;
    }
    retire_now(block, stream, at).unwrap_or_else(|obstacle| {
        // The check at exit has seen any guards, and nothing is left to read the poison.
        let has_shut_down = obstacle == Obstacle::Driver(CUresult::CUDA_ERROR_DEINITIALIZED as u32);
        if !has_shut_down || block.awaits_check() {
            leave_unchecked(block, obstacle);
        }
        false
    })
}

fn retire_now(block: &mut Block, stream: Option<usize>, at: StackId) -> Result<bool, Obstacle> {
    // Without a context the driver may refuse, and the program must hear of that.
    let may_hold = block.padding.needs_no_context || contexts::current() != 0;
    let pass = Pass::take()?;
    // A default stream is that of the program's context, which the session may replace.
    stream.map_or(Ok(()), transfers::finish)?;
    let session = Session::open(block, &pass)?;
    if stream.is_none() {
        session.await_work(Patience::Endless)?;
    }
    patterns::check_guards(block, &session, at)?;
    if !config::get().poison {
        return Ok(false);
    }
    patterns::poison(block, session.stream)?;
    transfers::finish(session.stream)?;
    Ok(may_hold && quarantine::hold(block, at, &pass))
}

/// What a check of one buffer found: of its header, and of its footer.
pub type Conditions = [Condition; 2];

/// Checks the live buffers that `is_wanted` accepts, and reports damage at the stack `at`.
fn check_where(
    is_wanted: impl Fn(&Block) -> bool,
    patience: Patience,
    at: StackId,
    mut conclude: impl FnMut(&mut Block, Result<Conditions, Obstacle>),
) {
    let mut blocks: Vec<Block> = ledger::with(|ledger| {
        ledger
            .blocks()
            .filter(|block| block.has_guards() && is_wanted(block))
            .collect()
    });
    blocks.sort_unstable_by_key(|block| (block.place.context, block.value));
    let pass = Pass::take();
    for group in blocks.chunk_by_mut(|a, b| a.place.context == b.place.context) {
        let session = pass
            .as_ref()
            .map_err(|&obstacle| obstacle)
            .and_then(|pass| {
                let session = Session::open(&group[0], pass)?;
                session.await_work(patience)?;
                Ok(session)
            });
        for block in group {
            // Another thread may free it meanwhile, and then makes the check itself.
            let serial = |block: &Block| (block.stack, block.size);
            let is_live = |block: &Block| {
                ledger::find(block.key()).is_some_and(|now| serial(&now) == serial(block))
            };
            let session = session.as_ref().map_err(|&obstacle| obstacle);
            let found = session.and_then(|session| Ok(patterns::read_guards(block, session)?));
            if is_live(block) {
                let conditions = found.map(|damage| patterns::report_guards(block, damage, at));
                conclude(block, conditions);
                ledger::with(|ledger| {
                    ledger
                        .live
                        .get_mut(&block.key())
                        .map(|mut now| now.padding = block.padding)
                });
            }
        }
    }
}

/// The last check of buffers that may never be freed: before their context or the process ends.
pub fn settle(is_ending: impl Fn(&Block) -> bool, patience: Patience, at: StackId) {
    check_where(is_ending, patience, at, |block, conditions| {
        if let (Err(obstacle), false) = (conditions, block.padding.is_settled) {
            leave_unchecked(block, obstacle);
        }
        block.padding.is_settled = true;
    });
}

/// Waits for the work of the buffer's context, and checks its guards now.
pub fn check_one(address: usize, at: StackId) -> Conditions {
    let mut found = [Condition::Unchecked; 2];
    if ledger::is_in_use() {
        check_where(
            |block| block.value == address,
            Patience::Endless,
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
pub fn check_all(at: StackId) -> (usize, usize) {
    if !ledger::is_in_use() {
        return (0, 0);
    }
    let (mut damaged, mut unchecked) = quarantine::empty();
    check_where(
        |_| true,
        Patience::Endless,
        at,
        |_, conditions| match conditions {
            Ok(conditions) => damaged += usize::from(conditions.contains(&Condition::Damaged)),
            Err(_) => unchecked += 1,
        },
    );
    (damaged, unchecked)
}
