//! Switches on the diagnostics that the settings ask for. Runs at start-up, inside `free`, and
//! on the way to `exit`.

use super::check::{self, Requester};
use super::soft_max;
use crate::config;
use crate::diagnostics::growth::{survey, watcher};
use crate::diagnostics::{holders, last_holder};
use crate::scan::resident;

pub fn start() {
    let config = config::get();
    if config.growth || config.explain {
        holders::start();
    }
    if config.explain {
        last_holder::start();
    }
    // The newest watcher hears first, and the limit is compared with the new total.
    if let Some(limit) = config.soft_max {
        soft_max::start(limit);
    }
    if config.growth || config.soft_max.is_some() {
        watcher::start(config.growth.then_some(&(before_drain as watcher::Search)));
    }
}

/// The program goes on after this, so its other threads are not disturbed.
fn before_drain(block: usize) {
    if !survey::is_settled() {
        check::beside_threads(Requester::Allocating(block), &|world| {
            survey::note_drain(&world, &check::sites())
        });
    }
}

/// Static destructors are about to free the caches that grew, so their histories end now.
pub fn before_exit() {
    if resident::is_unsettled() {
        // If this is refused, the last check measures instead.
        let _ = check::with_threads_stopped(Requester::Hook, &|world| resident::settle(&world));
    }
    if config::get().growth && !survey::is_settled() {
        // If this is refused, the last check does it instead, and says that it was late.
        let _ = check::with_threads_stopped(Requester::Hook, &|world| {
            survey::settle(&world, &check::sites())
        });
    }
}
