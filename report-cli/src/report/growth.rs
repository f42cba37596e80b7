//! The timeline, the peaks, the growing sites, and the moments at which memory ran short.

use super::{Amount, GeneratedSuppression, Policy, Space, Suppression};
use crate::symbolize::{Frame, Stack, Stacks, authorship};
use leakshim_schema::{self as schema, Dump, HolderIndex, Kind};
pub use leakshim_schema::{Moment, PressureEvent};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub struct Growth {
    /// At most 100, in order of time, each with its largest sites only.
    pub samples: Vec<State>,
    /// Each kind of memory alone when it was fullest, with every site.
    pub peaks: BTreeMap<Space, State>,
    /// When growth was judged, with every site. Exit handlers may have added later samples.
    pub last: State,
    /// That was just before exit handlers and static destructors ran, rather than at the check.
    pub is_before_exit: bool,
    /// Those that gained most first.
    pub growing: Vec<GrowingSite>,
}

/// What was live at one moment. The runtimes' own blocks count, as they do in Massif.
pub struct State {
    pub at: Moment,
    /// Each kind of memory that had anything live.
    pub totals: BTreeMap<Space, Amount>,
    /// Largest first, and each stack once.
    pub sites: Vec<SiteAmount>,
}

pub struct SiteAmount {
    pub space: Space,
    pub live: Amount,
    /// Whole, as it was recorded.
    pub stack: Stack,
}

pub struct GrowingSite {
    pub space: Space,
    pub live: Amount,
    /// What it gained from `since` to `until`, in `steps` new highs.
    pub gained: Amount,
    pub since: Moment,
    pub until: Moment,
    pub steps: u64,
    /// As [`authorship::cut_after_own`] leaves it.
    pub stack: Stack,
    /// For [`Holders::paths`](super::holders::Holders::paths).
    pub held_by: Vec<HolderIndex>,
    /// The part that no root leads to.
    pub unheld: Amount,
    pub suppressed: Option<Arc<Suppression>>,
}

/// The heap passed its limit, or a request failed.
pub struct Pressure {
    pub event: PressureEvent,
    pub space: Space,
    pub size: u64,
    /// As [`authorship::cut_after_own`] leaves it.
    pub stack: Stack,
    pub count: u64,
    pub state: State,
}

impl State {
    fn new(state: &schema::State, stacks: &Stacks) -> Self {
        let (mut sites, mut places) = (Vec::<SiteAmount>::new(), HashMap::new());
        for site in &state.sites {
            let place = *places
                .entry((site.space, site.stack))
                .or_insert(sites.len());
            match sites.get_mut(place) {
                Some(same) => same.live += site.live,
                None => sites.push(SiteAmount {
                    space: site.space,
                    live: site.live,
                    stack: stacks.get(site.stack).clone(),
                }),
            }
        }
        sites.sort_by_key(|site| Reverse((site.live.bytes, site.live.blocks)));
        Self {
            at: state.at,
            totals: state.totals.clone(),
            sites,
        }
    }

    pub fn total(&self, space: Space) -> Amount {
        self.totals.get(&space).copied().unwrap_or_default()
    }
}

impl SiteAmount {
    pub fn allocated_in(&self) -> Option<Frame<'_>> {
        authorship::own_frames(&self.stack).next()
    }
}

impl GrowingSite {
    /// The suppression to print after it, if `--gen-suppressions` asks for one.
    pub fn generated_suppression(&self, policy: &Policy) -> Option<GeneratedSuppression> {
        policy
            .suppressions
            .generate_for_leak(Kind::Reachable, &self.stack)
    }

    pub fn allocated_in(&self) -> Option<Frame<'_>> {
        authorship::own_frames(&self.stack).next()
    }

    /// Bytes, or handles where there are no bytes.
    pub fn gain(&self) -> u64 {
        if self.gained.bytes == 0 {
            self.gained.blocks
        } else {
            self.gained.bytes
        }
    }

    pub fn seconds(&self) -> f64 {
        self.until.micros.saturating_sub(self.since.micros) as f64 / 1e6
    }

    /// Of [`Self::gain`]. `None` if it came too quickly to be timed.
    pub fn per_second(&self) -> Option<f64> {
        (self.seconds() > 0.0).then(|| self.gain() as f64 / self.seconds())
    }

    fn absorb(&mut self, other: Self) {
        self.live += other.live;
        self.gained = self.gained.plus(other.gained);
        self.unheld = self.unheld.plus(other.unheld);
        self.steps = self.steps.saturating_add(other.steps);
        self.since = std::cmp::min_by_key(self.since, other.since, |moment| moment.allocs);
        self.until = std::cmp::max_by_key(self.until, other.until, |moment| moment.allocs);
        self.held_by.extend(other.held_by);
    }
}

impl Growth {
    pub(super) fn new(growth: &schema::Growth, stacks: &Stacks, policy: &Policy) -> Self {
        let state = |state| State::new(state, stacks);
        Self {
            samples: growth.samples.iter().map(state).collect(),
            peaks: growth
                .peaks
                .iter()
                .map(|(&space, peak)| (space, state(peak)))
                .collect(),
            last: state(&growth.last),
            is_before_exit: growth.is_before_exit,
            growing: growing(growth, stacks, policy),
        }
    }
}

/// Merges and suppresses as for still reachable records.
fn growing(growth: &schema::Growth, stacks: &Stacks, policy: &Policy) -> Vec<GrowingSite> {
    let compared = policy.leak_resolution.frames();
    let mut matcher = policy.suppressions.matcher(policy.num_callers);
    let (mut sites, mut places) = (Vec::<GrowingSite>::new(), HashMap::new());
    for part in &growth.growing {
        let whole = stacks.get(part.site.stack);
        let stack = authorship::cut_after_own(whole, policy.num_callers);
        let suppressed = matcher
            .by_lsan_entry(whole)
            .or_else(|| matcher.leak(Kind::Reachable, &whole.cut(policy.num_callers.into())));
        let key = (
            part.site.space,
            stack.cut(compared).key(),
            suppressed.is_some(),
        );
        let site = GrowingSite {
            space: part.site.space,
            live: part.site.live,
            gained: part.gained,
            since: part.since,
            until: part.until,
            steps: part.steps,
            stack,
            held_by: part.held_by.clone(),
            unheld: part.unheld,
            suppressed,
        };
        let place = *places.entry(key).or_insert(sites.len());
        match sites.get_mut(place) {
            Some(same) => same.absorb(site),
            None => sites.push(site),
        }
    }
    sites.sort_by_key(|site| Reverse((site.gained.bytes, site.gained.blocks)));
    sites
}

pub(super) fn pressure(dump: &Dump, stacks: &Stacks, policy: &Policy) -> Vec<Pressure> {
    let events = dump.pressure.iter().map(|pressure| Pressure {
        event: pressure.event,
        space: pressure.space,
        size: pressure.size,
        stack: authorship::cut_after_own(stacks.get(pressure.stack), policy.num_callers),
        count: pressure.count,
        state: State::new(&pressure.state, stacks),
    });
    events.collect()
}
