//! The timeline, the peaks, the holders that keep growing, and the moments at which memory ran short.

mod holder;
mod judge;
mod parts;
mod python;
mod series;
mod trend;
mod version_1;

pub use holder::{GrowingHolder, GrowingSite};
pub use leakshim_schema::{Moment, PressureEvent};
pub use trend::Fate;

use crate::report::holders::Holders;
use crate::report::{Amount, Policy, Section, Space};
use crate::symbolize::{Frame, Stack, Stacks, authorship};
use leakshim_schema::{self as schema, Dump};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

pub struct Growth {
    /// At most 100, in order of time, each with its largest sites only.
    pub samples: Vec<State>,
    /// Each kind of memory alone when it was fullest, with every site.
    pub peaks: BTreeMap<Space, State>,
    /// When growth was judged, with every site. Exit handlers may have added later samples.
    pub last: State,
    /// That was just before exit handlers and static destructors ran, rather than at the check.
    pub is_before_exit: bool,
    /// When the program called `leakshim_warm_up_done`.
    pub warm_up_done: Option<Moment>,
    /// By fate, and those that gained most first.
    pub holders: Vec<GrowingHolder>,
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

impl Growth {
    pub(super) fn new(
        growth: &schema::Growth,
        sections: &[Section],
        stacks: &Stacks,
        holders: &Holders,
        policy: &Policy,
    ) -> Self {
        let histories = growth.histories.as_ref();
        let mut holders = match histories {
            Some(run) => judge::holders(run, sections, stacks, holders, policy),
            None => version_1::holders(&growth.growing, stacks, holders, policy),
        };
        holders.sort_by_cached_key(|holder| {
            let Amount { bytes, blocks } = holder.gained();
            (holder.fate, Reverse((bytes, blocks)))
        });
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
            warm_up_done: histories.filter(|it| it.is_warm).map(|it| it.from.moment()),
            holders,
        }
    }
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
