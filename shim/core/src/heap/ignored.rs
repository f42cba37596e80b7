//! What the program has asked not to be told about: blocks, scopes and further roots. May run
//! inside malloc. None of it takes another thread off the hot path, since GLib and others ask for
//! it whenever they find LeakSanitizer's functions.

use super::{Block, records};
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::{Span, tls};
use crate::threads::thread::Thread;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// What a block's flag in the table means. It changes once: `__lsan_do_leak_check` makes one check's
/// verdicts final, and the flags are then reused to remember which blocks were lost.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Flags {
    Unused,
    Ignored,
    /// As `Ignored`, until the next check makes its verdicts final.
    Settling,
    /// The block was lost at that check. No other can be lost any more.
    Lost,
}

static FLAGS: AtomicU8 = AtomicU8::new(Flags::Unused as u8);
/// Some block could not be flagged.
pub static ARE_PARTIAL: AtomicBool = AtomicBool::new(false);
/// How often each pair of a start and an end has been added.
static REGIONS: Lock<BTreeMap<(usize, usize), usize>> = Lock::new(BTreeMap::new());

pub fn lock() -> &'static RawLock {
    REGIONS.raw()
}

impl Flags {
    #[inline]
    pub fn now() -> Self {
        [Self::Unused, Self::Ignored, Self::Settling, Self::Lost][FLAGS.load(Relaxed) as usize % 4]
    }

    /// The meaning only ever moves down the list. Returns whether it has moved.
    pub fn reach(self) -> bool {
        FLAGS.load(Relaxed) < self as u8 && FLAGS.fetch_max(self as u8, Relaxed) < self as u8
    }
}

#[inline]
pub fn has_flag(address: usize) -> bool {
    Flags::now() != Flags::Unused && records::is_flagged(address)
}

pub(super) fn add_block(block: &Block) {
    Flags::Ignored.reach();
    if Flags::now() != Flags::Lost && !records::set_flag(block, true) {
        ARE_PARTIAL.store(true, Relaxed);
    }
}

/// Ignores the host block that `address` points to or into. Returns whether there is one.
pub fn add_host(address: usize) -> bool {
    records::find_around(address).inspect(add_block).is_some()
}

/// Until the matching [`end_scope`], all that this thread allocates is ignored.
pub fn begin_scope() {
    tls::IGNORING.set(tls::IGNORING.get() + 1);
    Thread::current().inspect(|thread| thread.hot_limit.set(0));
}

pub fn end_scope() {
    tls::IGNORING.set(tls::IGNORING.get().saturating_sub(1));
}

pub fn add_region(span: Span) {
    if lock::may_record() {
        *REGIONS.lock().entry((span.start, span.end)).or_default() += 1;
    }
}

pub fn remove_region(span: Span) {
    if !lock::may_lock() {
        return;
    }
    let (mut regions, key) = (REGIONS.lock(), (span.start, span.end));
    match regions.get_mut(&key) {
        Some(count @ 2..) => *count -= 1,
        _ => _ = regions.remove(&key),
    }
}

/// For a check. `None` if it could not freeze the list.
pub fn regions() -> Option<Vec<Span>> {
    let regions = REGIONS.frozen()?;
    Some(regions.keys().map(|&(start, end)| start..end).collect())
}
