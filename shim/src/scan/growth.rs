//! Judges which sites are growing: just before the exit handlers if the program gets that far, and
//! otherwise at each check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::device::Makers;
use super::holders::Holders;
use super::sites::{Maker, Sites};
use super::stop::World;
use super::trend::{self, Present};
use crate::track::device::ledger;
use crate::track::growth::history::{self, Past};
use crate::track::growth::sites::{self, Live, Site, weight};
use crate::track::growth::stamp::Stamp;
use crate::track::growth::timeline;
use leakshim_schema::{Amount, Moment, Space};
use once_cell::race::OnceBox;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct Judgement {
    pub at: Moment,
    pub sites: Vec<Live>,
    pub growing: Vec<(Live, Past)>,
}

/// The one thing that a check leaves on its heap. Only later checks read it, and none drops it.
static BEFORE_EXIT: OnceBox<(Judgement, Holders)> = OnceBox::new();
static HANDLERS_HAVE_RUN: AtomicBool = AtomicBool::new(false);

/// May run anywhere.
pub fn is_settled() -> bool {
    BEFORE_EXIT.get().is_some()
}

/// May run anywhere.
pub fn note_exit_handlers() {
    HANDLERS_HAVE_RUN.store(true, Relaxed);
}

/// libc went to the exit handlers by a way of its own, such as `error` or the last thread's end.
pub fn is_too_late() -> bool {
    HANDLERS_HAVE_RUN.load(Relaxed) && !is_settled()
}

/// Judges for the last time, and finds the holders while they still exist.
pub fn settle(world: &World) {
    let sites = Sites::collect();
    let judgement = Judgement::new(world, &sites);
    let holders = match judgement.growing.is_empty() {
        true => Holders::default(),
        false => Holders::search(world, &sites),
    };
    let _ = BEFORE_EXIT.set(Box::new((judgement, holders)));
}

pub fn before_exit() -> Option<&'static (Judgement, Holders)> {
    BEFORE_EXIT.get()
}

/// Each site for which `figures` gives any block.
pub fn live_sites(figures: impl Fn(&Site) -> Amount) -> Vec<Live> {
    let all = sites::all().map(|(stack, site)| Live {
        space: site.space(),
        stack,
        amount: figures(site),
    });
    all.filter(|live| live.amount.blocks > 0).collect()
}

impl Judgement {
    pub fn new(world: &World, makers: &Sites) -> Self {
        let (at, stamp) = (timeline::now(), Stamp::of_process(world.pid));
        let nvidias = Makers::new(makers, ledger::is_in_use());
        let is_programs = |space, stack| {
            let is_drivers = space == Space::Host
                && nvidias
                    .as_ref()
                    .is_some_and(|nvidias| nvidias.is_drivers_own(stack));
            makers.maker(stack) != Maker::System && !is_drivers
        };
        let growing = sites::all().filter_map(|(stack, site)| {
            let (space, amount) = (site.space(), site.now());
            (amount.blocks > 0).then_some(())?;
            let past = history::past(site)?;
            let now = Present {
                weight: weight(amount),
                allocs: at.allocs,
                stamp,
            };
            let is_growing = trend::is_growing(&past, &now) && is_programs(space, stack);
            is_growing.then_some((
                Live {
                    space,
                    stack,
                    amount,
                },
                past,
            ))
        });
        Self {
            at,
            growing: growing.collect(),
            sites: live_sites(Site::now),
        }
    }
}
