//! Judges which sites are growing: just before the exit handlers if the program gets that far, and
//! otherwise at each check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::device::Makers;
use super::holders::Holders;
use super::sites::{Maker, Sites};
use super::stop::World;
use super::trend::{self, Present};
use crate::glibc;
use crate::track::device::ledger;
use crate::track::growth::history::{self, Past};
use crate::track::growth::sites::{self, Live, Site, weight};
use crate::track::growth::stamp::Stamp;
use crate::track::growth::{releases, timeline};
use crate::unwind::StackId;
use leakshim_schema::{Amount, Moment, Space};
use once_cell::race::OnceBox;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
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
            // One call fills libc's tables, with more allocations than a small program ever makes.
            let is_locales = makers.node(stack).is_some_and(|node| {
                let mut callers = node.return_addresses().into_iter().skip(1);
                callers.any(glibc::code::is_locale_loader)
            });
            makers.maker(stack) != Maker::System && !is_drivers && !is_locales
        };
        let mut growing = Vec::new();
        for parts in histories_by_calls(makers).into_values() {
            let now = Present {
                weight: parts.iter().map(|(live, _)| weight(live.amount)).sum(),
                allocs: at.allocs,
                releases: releases(),
                stamp,
            };
            let (Live { space, stack, .. }, _) = parts[0];
            let past = trend::sum(parts.iter().map(|(_, past)| past));
            if past.is_some_and(|past| trend::is_growing(&past, &now)) && is_programs(space, stack)
            {
                growing.extend(parts.into_iter().filter(|(live, _)| live.amount.blocks > 0));
            }
        }
        growing.sort_by_key(|(live, _)| live.stack);
        Self {
            at,
            growing,
            sites: live_sites(Site::now),
        }
    }
}

fn reclaimed_by_site() -> FxHashMap<StackId, Amount> {
    let mut sums: FxHashMap<_, Amount> = FxHashMap::default();
    let snapshot = ledger::is_in_use().then(ledger::snapshot).flatten();
    for old in snapshot.iter().flat_map(|snapshot| &snapshot.reclaimed) {
        let (bytes, blocks) = (old.block.bytes() as u64, 1);
        *sums.entry(old.block.stack).or_default() += Amount { bytes, blocks };
    }
    sums
}

/// The same calls can have several ids: in threads, and through frames of varying size. They are
/// one site to the reader, and blocks may pass from one to another, so they are judged as one.
fn histories_by_calls(makers: &Sites) -> FxHashMap<(Space, u64), Vec<(Live, Past)>> {
    let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
    let reclaimed = reclaimed_by_site();
    for (stack, site) in sites::all() {
        let mut amount = site.now();
        if let Some(mut past) = history::past(site, amount) {
            // Like a static destructor, a context's end frees what grew. If there is more than was
            // ever live at once, the program renews its contexts as it goes.
            let [_, (_, highest)] = past.last_rises;
            let whole = reclaimed.get(&stack).map(|more| more.plus(amount));
            if let Some(whole) = whole.filter(|&whole| weight(whole) <= highest) {
                (amount, past) = (whole, history::past(site, whole).unwrap_or(past));
            }
            let node = makers.node(stack);
            let calls = node.map(|node| (node.function.0, node.return_addresses()));
            let space = site.space();
            let live = Live {
                space,
                stack,
                amount,
            };
            let group = groups.entry((space, FxBuildHasher.hash_one(calls)));
            group.or_default().push((live, past));
        }
    }
    groups
}
