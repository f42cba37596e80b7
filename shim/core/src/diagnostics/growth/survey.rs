//! Takes stock of every site's history: just before the exit handlers if the program gets that far,
//! and otherwise at each check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::history::RESTARTED;
use super::sites::{self, Live, Site};
use super::totals::weight;
use super::{clock, watcher};
use crate::diagnostics::holders::Holders;
use crate::runtimes::inventory::Inventory;
use crate::scan::Subject;
use crate::scan::sites::{AllocatedBy, Sites};
use crate::scan::stop::World;
use crate::scan::vendors::Vendors;
use crate::unwind::SiteId;
use crate::{glibc, runtimes};
use leakshim_schema::{Amount, Clocks, Course, Resource, Space};
use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct Survey {
    /// When the histories began.
    pub from: Clocks,
    /// The program chose that moment.
    pub is_warm: bool,
    pub at: Clocks,
    pub sites: Vec<Live>,
    pub courses: Vec<(Live, Option<Resource>, Course)>,
}

// These two are all that a check leaves on its heap. Only later checks read or drop them.
static BEFORE_EXIT: OnceBox<(Survey, Holders)> = OnceBox::new();
static BEFORE_DRAIN: Mutex<Option<Holders>> = Mutex::new(None);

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

fn find_holders(world: &World, sites: &Sites, inventory: Option<&Inventory>) -> Option<Holders> {
    Subject::try_examine(world, sites, inventory, Holders::search)
}

/// Takes stock for the last time, and finds the holders while they still exist.
pub fn settle(world: &World, sites: &Sites) {
    let inventory = runtimes::inventory().unwrap_or_default();
    let survey = Survey::new(world, sites, inventory.as_ref());
    let is_any_live = survey
        .courses
        .iter()
        .any(|(live, ..)| live.amount.blocks > 0);
    let holders = is_any_live.then(|| find_holders(world, sites, inventory.as_ref()));
    let _ = BEFORE_EXIT.set(Box::new((survey, holders.flatten().unwrap_or_default())));
}

pub fn before_exit() -> Option<&'static (Survey, Holders)> {
    BEFORE_EXIT.get()
}

/// The holders from before the exit handlers, if those only emptied sites. That saves a second search.
pub fn unchanged_holders() -> Option<&'static Holders> {
    let (survey, holders) = before_exit().filter(|(_, holders)| !holders.steps.is_empty())?;
    let is_unchanged = |now: &Live| {
        let place = survey
            .sites
            .binary_search_by_key(&now.site, |then| then.site);
        place.is_ok_and(|place| survey.sites[place].amount == now.amount)
    };
    live_sites(Site::now)
        .iter()
        .all(is_unchanged)
        .then_some(holders)
}

/// Finds the holders of what is about to be freed.
pub fn note_drain(world: &World, sites: &Sites) {
    let inventory = runtimes::inventory().unwrap_or_default();
    let found = find_holders(world, sites, inventory.as_ref());
    if let (Some(found), Ok(mut kept)) = (found, BEFORE_DRAIN.try_lock()) {
        *kept = Some(found);
    }
}

/// Shows `read` what [`note_drain`] found last.
pub fn before_drain<T>(read: impl FnOnce(Option<&Holders>) -> T) -> T {
    read(
        BEFORE_DRAIN
            .try_lock()
            .ok()
            .as_deref()
            .and_then(Option::as_ref),
    )
}

/// Each site for which `figures` gives any block.
pub fn live_sites(figures: impl Fn(Site) -> Amount) -> Vec<Live> {
    let all = sites::all().map(|site| site.with(figures(site)));
    all.filter(|live| live.amount.blocks > 0).collect()
}

impl Survey {
    pub fn new(world: &World, all_sites: &Sites, inventory: Option<&Inventory>) -> Self {
        let at = clock::of_process(world.pid);
        let vendors = Vendors::new(all_sites, inventory.is_some());
        let is_programs = |Live { space, site, .. }| {
            let is_drivers = space == Space::Host
                && vendors
                    .as_ref()
                    .is_some_and(|vendors| vendors.is_drivers_own(site));
            // One call fills libc's tables, with more allocations than a small program ever makes.
            let is_locales = all_sites.node(site).is_some_and(|node| {
                let mut callers = node.return_addresses().into_iter().skip(1);
                callers.any(glibc::code::is_locale_loader)
            });
            let is_excused = is_drivers || is_locales || all_sites.python(site).is_library_import;
            all_sites.allocated_by(site) != AllocatedBy::System && !is_excused
        };
        let resources = resources_by_site(inventory);
        let courses = sites::all().filter_map(|site| {
            let mut live = site.with(site.now());
            let course = site.history().course(live.amount)?;
            let (resource, reclaimed) = resources.get(&live.site).copied().unzip();
            // Like a static destructor, a context's end frees what grew. If there is more than was
            // ever live at once, the program renews its contexts as it goes.
            let whole = live.amount.plus(reclaimed.unwrap_or_default());
            if weight(whole) <= weight(course.high) {
                live.amount = whole;
            }
            let matters = live.amount.blocks > 0 || has_lasted(&course, at.allocs);
            (matters && is_programs(live)).then_some((live, resource, course))
        });
        Self {
            from: RESTARTED.get(),
            is_warm: watcher::IS_WARM.load(Relaxed),
            at,
            courses: courses.collect(),
            sites: live_sites(Site::now),
        }
    }
}

/// Whether an empty site kept anything for a noticeable part of the time since it began. Most sites
/// did not, and leaving them out keeps the dump small.
fn has_lasted(course: &Course, now: u64) -> bool {
    let held = course.windows.windows(2).map(|pair| {
        let ([start, floor, last], end) = (pair[0], pair[1][0]);
        let length = end.saturating_sub(start);
        let inside = length.min(course.window_length);
        u64::from(floor > 0) * inside + u64::from(last > 0) * (length - inside)
    });
    held.sum::<u64>() > now.saturating_sub(course.windows[0][0]) / 32
}

/// What each site makes, and how much of that its runtime has taken back unasked.
fn resources_by_site(inventory: Option<&Inventory>) -> FxHashMap<SiteId, (Resource, Amount)> {
    let mut found = FxHashMap::default();
    for item in inventory.iter().flat_map(|inventory| &inventory.items) {
        let entry = found.entry(item.allocation.site.unscoped());
        let (_, reclaimed) = entry.or_insert((item.resource, Amount::default()));
        if item.reclaimed.is_some() {
            let (bytes, blocks) = (item.allocation.size as u64, 1);
            *reclaimed += Amount { bytes, blocks };
        }
    }
    found
}
