//! Judges which sites are growing: just before the exit handlers if the program gets that far, and
//! otherwise at each check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::history::{self, Past};
use super::sites::{self, Counters, Live};
use super::stamp::Stamp;
use super::timeline;
use super::totals::{releases, weight};
use super::trend::{self, Present};
use crate::diagnostics::holders::Holders;
use crate::gaps::Gap;
use crate::runtimes::inventory::Inventory;
use crate::scan::sites::{AllocatedBy, Sites};
use crate::scan::stop::World;
use crate::scan::vendors::Vendors;
use crate::scan::{self, Subject};
use crate::unwind::SiteId;
use crate::{glibc, runtimes};
use leakshim_schema::{Amount, Moment, Space};
use once_cell::race::OnceBox;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct GrowthVerdict {
    pub at: Moment,
    pub sites: Vec<Live>,
    pub growing: Vec<(Live, Past)>,
}

/// The one thing that a check leaves on its heap. Only later checks read it, and none drops it.
static BEFORE_EXIT: OnceBox<(GrowthVerdict, Holders)> = OnceBox::new();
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
pub fn settle(world: &World, sites: &Sites) {
    let inventory = runtimes::inventory().unwrap_or_default();
    let verdict = GrowthVerdict::new(world, sites, inventory.as_ref());
    let search = || {
        let mappings = scan::read_mappings().ok()?;
        Subject::examine(world, &mappings, sites, inventory.as_ref(), Holders::search).ok()
    };
    let has_holders = !verdict.growing.is_empty() && !Gap::HiddenAllocator.is_open();
    let holders = has_holders.then(search).flatten().unwrap_or_default();
    let _ = BEFORE_EXIT.set(Box::new((verdict, holders)));
}

pub fn before_exit() -> Option<&'static (GrowthVerdict, Holders)> {
    BEFORE_EXIT.get()
}

/// Each site for which `figures` gives any block.
pub fn live_sites(figures: impl Fn(&Counters) -> Amount) -> Vec<Live> {
    let all = sites::all().map(|(site, counters)| Live {
        space: counters.space(),
        site,
        amount: figures(counters),
    });
    all.filter(|live| live.amount.blocks > 0).collect()
}

impl GrowthVerdict {
    pub fn new(world: &World, all_sites: &Sites, inventory: Option<&Inventory>) -> Self {
        let (at, stamp) = (timeline::now(), Stamp::of_process(world.pid));
        let vendors = Vendors::new(all_sites, inventory.is_some());
        let is_programs = |space, site| {
            let is_drivers = space == Space::Host
                && vendors
                    .as_ref()
                    .is_some_and(|vendors| vendors.is_drivers_own(site));
            // One call fills libc's tables, with more allocations than a small program ever makes.
            let is_locales = all_sites.node(site).is_some_and(|node| {
                let mut callers = node.return_addresses().into_iter().skip(1);
                callers.any(glibc::code::is_locale_loader)
            });
            all_sites.allocated_by(site) != AllocatedBy::System && !is_drivers && !is_locales
        };
        let mut growing = Vec::new();
        for parts in histories_by_calls(all_sites, inventory).into_values() {
            let now = Present {
                weight: parts.iter().map(|(live, _)| weight(live.amount)).sum(),
                allocs: at.allocs,
                releases: releases(),
                stamp,
            };
            let (Live { space, site, .. }, _) = parts[0];
            let past = trend::sum(parts.iter().map(|(_, past)| past));
            if past.is_some_and(|past| trend::is_growing(&past, &now)) && is_programs(space, site) {
                growing.extend(parts.into_iter().filter(|(live, _)| live.amount.blocks > 0));
            }
        }
        growing.sort_by_key(|(live, _)| live.site);
        Self {
            at,
            growing,
            sites: live_sites(Counters::now),
        }
    }
}

fn reclaimed_by_site(inventory: Option<&Inventory>) -> FxHashMap<SiteId, Amount> {
    let mut sums: FxHashMap<_, Amount> = FxHashMap::default();
    let items = inventory.iter().flat_map(|inventory| &inventory.items);
    for old in items.filter(|item| item.reclaimed.is_some()) {
        let (bytes, blocks) = (old.allocation.size as u64, 1);
        *sums.entry(old.allocation.site.unscoped()).or_default() += Amount { bytes, blocks };
    }
    sums
}

/// The same calls can have several ids: in threads, and through frames of varying size. They are
/// one site to the reader, and blocks may pass from one to another, so they are judged as one.
fn histories_by_calls(
    all_sites: &Sites,
    inventory: Option<&Inventory>,
) -> FxHashMap<(Space, u64), Vec<(Live, Past)>> {
    let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
    let reclaimed = reclaimed_by_site(inventory);
    for (site, counters) in sites::all() {
        let mut amount = counters.now();
        if let Some(mut past) = history::past(&counters.history, amount) {
            // Like a static destructor, a context's end frees what grew. If there is more than was
            // ever live at once, the program renews its contexts as it goes.
            let [_, (_, highest)] = past.last_rises;
            let whole = reclaimed.get(&site).map(|more| more.plus(amount));
            if let Some(whole) = whole.filter(|&whole| weight(whole) <= highest) {
                (amount, past) = (
                    whole,
                    history::past(&counters.history, whole).unwrap_or(past),
                );
            }
            let node = all_sites.node(site);
            let calls = node.map(|node| (node.function.0, node.return_addresses()));
            let space = counters.space();
            let live = Live {
                space,
                site,
                amount,
            };
            let group = groups.entry((space, FxBuildHasher.hash_one(calls)));
            group.or_default().push((live, past));
        }
    }
    groups
}
