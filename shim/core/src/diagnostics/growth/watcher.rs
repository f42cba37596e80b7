//! Enters each allocation and release into the figures. Runs inside malloc, and in a signal handler
//! that interrupted it. An allocation takes no lock unless a sample is due.

use super::sites::{self, Site};
use super::totals::{self, ALLOCS, LEVELS, RELEASES, weight};
use super::{clock, drain, history, pressure, succession, timeline};
use crate::events::watchers::{self, Allocation, Call, Space, Watcher};
use crate::sys::append_list::Link;
use crate::threads::thread::{self, Thread};
use crate::unwind::SiteId;
use leakshim_schema::{Amount, PressureEvent};
use once_cell::race::OnceRef;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Searches for holders, before the block at this address is freed.
pub type Search = fn(usize);

/// Set if histories and the timeline are kept.
static SEARCH: OnceRef<'static, Search> = OnceRef::new();
pub(super) static IS_WARM: AtomicBool = AtomicBool::new(false);

/// Without a `search`, only the present is kept.
pub fn start(search: Option<&'static Search>) {
    static LINK: Link<&dyn Watcher> = Link::new(&Growth);
    clock::start();
    if let Some(search) = search {
        let _ = SEARCH.set(search);
        timeline::start();
    }
    watchers::add(&LINK);
}

/// The program's steady state begins: by its own word, or at the earliest as `main` is entered.
pub fn end_warm_up(is_stated: bool) {
    if SEARCH.get().is_some() && (is_stated || !IS_WARM.load(Relaxed)) {
        IS_WARM.store(is_stated, Relaxed);
        history::restart_all();
        sites::all().for_each(|site| site.bounds().end_window());
    }
}

/// A forked child answers only for what it adds. Its windows are left to end by themselves, since
/// touching them all would copy their pages.
pub fn forget_parent() {
    if SEARCH.get().is_some() {
        IS_WARM.store(false, Relaxed);
        history::restart_all();
    }
}

/// Threads would fight over the totals, so each adds to them in batches. Returns the allocations, the
/// releases and the change of level that are due to be added now.
#[inline(always)]
fn defer(thread: &Thread, [allocs, releases, bytes]: [i64; 3]) -> Option<[i64; 3]> {
    let gauges = thread.pending_totals.each_ref();
    for (gauge, amount) in gauges.into_iter().zip([allocs, releases, bytes]) {
        gauge.add(amount as usize);
    }
    let owed @ [allocs, releases, bytes] = gauges.map(|gauge| gauge.get() as i64);
    let batch = (ALLOCS.get() >> 12).min(256);
    let slack = LEVELS[Space::Host as usize].peak.get() >> 10;
    (allocs + releases > batch || bytes.abs() > slack).then(|| {
        gauges.into_iter().for_each(|gauge| gauge.set(0));
        owed
    })
}

/// Returns the time.
#[inline(always)]
fn add_to_totals<const IS_SHARED: bool>(space: Space, mut due: [i64; 3]) -> u64 {
    if IS_SHARED
        && space == Space::Host
        && let Some(thread) = Thread::current()
    {
        match defer(thread, due) {
            Some(batch) => due = batch,
            None => return totals::allocs(),
        }
    }
    let ([allocs, releases, change], level) = (due, &LEVELS[space as usize]);
    if releases != 0 {
        RELEASES.add::<IS_SHARED>(releases);
    }
    let height = level.now.add::<IS_SHARED>(change) + change;
    if allocs == 0 {
        return totals::allocs();
    }
    let now = ALLOCS.add::<IS_SHARED>(allocs) + allocs;
    if height > level.peak.get() {
        level.peak.set(height);
        level.peak_allocs.set(now);
        let number = level.peak_number.load(Relaxed);
        level.peak_number.store(number.wrapping_add(1), Relaxed);
    }
    now as u64
}

/// A change of one site's figures.
#[derive(Clone, Copy)]
struct Change {
    bytes: i64,
    blocks: i64,
}

impl Change {
    #[inline(always)]
    fn of(block: &Allocation, sign: i64) -> Self {
        Self {
            bytes: sign * block.size as i64,
            blocks: sign,
        }
    }

    /// What the site had before, and has now.
    fn around(self, site: Site) -> [Amount; 2] {
        let after = site.now();
        let before = Amount {
            bytes: after.bytes.saturating_add_signed(-self.bytes),
            blocks: after.blocks.saturating_add_signed(-self.blocks),
        };
        [before, after]
    }
}

/// Enters an allocation or a release, and returns whether the history must hear of it.
#[inline(always)]
fn enter<const IS_SHARED: bool, const IS_NEW: bool>(
    space: Space,
    site: Site,
    Change { bytes, blocks }: Change,
) -> bool {
    let peak_number = LEVELS[space as usize].peak_number.load(Relaxed);
    let level = site.change::<IS_SHARED>(peak_number, bytes, blocks);
    let change = if space.has_bytes() { bytes } else { blocks };
    let now = add_to_totals::<IS_SHARED>(space, [IS_NEW.into(), (!IS_NEW).into(), change]);
    match IS_NEW {
        true => site.bounds().is_passed_by_allocation(now, level) || timeline::is_due(now),
        false => site.bounds().is_passed_by_release(now, level),
    }
}

/// The same for any block in any thread. Returns the site if its history must hear of it.
#[inline(never)]
fn enter_any<const IS_NEW: bool>(block: &Allocation, change: Change) -> Option<Site> {
    let site = Site::of(block.space, block.site)?;
    let is_notable = match thread::are_several() {
        true => enter::<true, IS_NEW>(block.space, site, change),
        false => enter::<false, IS_NEW>(block.space, site, change),
    };
    is_notable.then_some(site)
}

/// The site of a host block in a program with one thread, whose code is kept short.
#[inline(always)]
fn plain_site(block: &Allocation) -> Option<Site> {
    (block.space == Space::Host && !thread::are_several()).then(|| Site::known(block.site))?
}

#[inline(never)]
fn after_allocation(site: Site, change: Change) {
    if SEARCH.get().is_none() {
        return site.bounds().lift();
    }
    let ([before, after], now) = (change.around(site), totals::allocs());
    if site.history().allocated(now, before, after) && before.blocks == 0 {
        succession::nominate(site, now);
    }
    if timeline::is_due(now) {
        timeline::sample();
    }
}

/// `may_search` says that the block is still there, and that the program itself is freeing it.
#[inline(never)]
fn after_release(site: Site, old: &Allocation, may_search: bool) {
    let Some(search) = SEARCH.get() else {
        return site.bounds().lift();
    };
    let ([before, after], now) = (Change::of(old, -1).around(site), totals::allocs());
    let is_emptied = after.blocks == 0 && old.space.has_bytes();
    let heir = is_emptied.then(|| succession::find(site, weight(before), old.space, now));
    if let Some(heir) = heir.flatten() {
        let levels = [weight(before), weight(heir.now())];
        return heir.history().succeed(site.history(), now, levels);
    }
    if let Some(fall) = site.history().released(now, before, after)
        && may_search
        && drain::calls_for_search(site.history(), fall, old.space, now)
    {
        search(old.address);
    }
}

#[inline(never)]
fn any_allocated(new: &Allocation, change: Change) {
    if let Some(site) = enter_any::<true>(new, change) {
        after_allocation(site, change);
    }
}

#[inline(never)]
fn any_releasing(old: &Allocation, may_search: bool) {
    if let Some(site) = enter_any::<false>(old, Change::of(old, -1)) {
        after_release(site, old, may_search);
    }
}

/// `realloc` has moved a block to another site.
fn moved(old: &Allocation, new: &Allocation) {
    let emptied = enter_any::<false>(old, Change::of(old, -1));
    let heir = enter_any::<true>(new, Change::of(new, 1));
    heir.inspect(|&heir| after_allocation(heir, Change::of(new, 1)));
    let Some(emptied) = emptied else {
        return;
    };
    let is_sole = |heir: &Site| heir.now().blocks == 1 && emptied.now().blocks == 0;
    match heir.filter(|heir| new.size >= old.size && is_sole(heir) && SEARCH.get().is_some()) {
        Some(heir) => {
            let levels = [old.size as u64 + 1, new.size as u64 + 1];
            heir.history()
                .succeed(emptied.history(), totals::allocs(), levels);
        }
        None => after_release(emptied, old, false),
    }
}

struct Growth;

impl Watcher for Growth {
    fn allocated(&self, new: &Allocation) {
        let change = Change::of(new, 1);
        let Some(site) = plain_site(new) else {
            return any_allocated(new, change);
        };
        if enter::<false, true>(Space::Host, site, change) {
            after_allocation(site, change);
        }
    }

    fn releasing(&self, old: &Allocation, call: Option<Call>) {
        let Some(site) = plain_site(old) else {
            return any_releasing(old, call.is_some());
        };
        if enter::<false, false>(Space::Host, site, Change::of(old, -1)) {
            after_release(site, old, call.is_some());
        }
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        if old.site.unscoped() != new.site.unscoped() {
            return moved(old, new);
        }
        // As two changes, a buffer that only grows would seem to be emptied each time.
        let bytes = new.size as i64 - old.size as i64;
        any_allocated(new, Change { bytes, blocks: 0 });
        if bytes < 0
            && let Some(site) = Site::of(new.space, new.site)
        {
            site.bounds().lower_floor(weight(site.now()));
        }
    }

    fn failed(&self, space: Space, size: usize, site: SiteId) {
        let event = match size as isize {
            ..0 => PressureEvent::NegativeSize,
            _ => PressureEvent::Failed,
        };
        pressure::note(event, space, size, site);
    }
}
