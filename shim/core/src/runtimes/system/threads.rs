//! Threads that the program must join or detach. Runs in the thread hooks, never inside malloc.

use super::record::{Detail, LEDGER, Record};
use crate::events::watchers::Space;
use crate::ledger;
use crate::sys::kernel;
use crate::unwind::SiteId;

/// Comes before the thread can run, since it may detach itself at once.
pub fn creating(ticket: usize, site: SiteId) {
    let detail = Detail::Thread { pid: kernel::pid() };
    LEDGER.add(Record::new(Space::Threads, ticket..ticket, site, detail));
}

/// It has been joined or detached, or could not be created.
pub fn released(ticket: usize) {
    if let Some(old) = LEDGER.with(|all| all.live.remove(&(Space::Threads, ticket))) {
        ledger::announce_release(&old.allocation, None);
    }
}
