//! How the heaps changed while the program ran.

use crate::{Amount, Histories, HolderIndex, Moment, SiteAmount, Space, StackIndex, is_default};
use serde::{Deserialize, Serialize};

/// What was live at one moment. The runtimes' own blocks count, as they do in Massif.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct State {
    pub at: Moment,
    /// Each space that had anything live.
    pub totals: std::collections::BTreeMap<Space, Amount>,
    /// Largest first. One stack may be listed more than once.
    pub sites: Vec<SiteAmount>,
}

impl State {
    pub fn total(&self, space: Space) -> Amount {
        self.totals.get(&space).copied().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Growth {
    /// At most 100, evenly spaced in allocations, each with its largest sites only.
    pub samples: Vec<State>,
    /// For each space that was used, that space alone when it was fullest, with every site.
    pub peaks: std::collections::BTreeMap<Space, State>,
    /// When growth was judged, with every site.
    pub last: State,
    /// That was just before exit handlers and static destructors ran, rather than at the check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_before_exit: bool,
    /// In version 1, where the shim judged each site.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub growing: Vec<GrowingSite>,
    /// From version 2 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub histories: Option<Histories>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct GrowingSite {
    /// As it was in [`Growth::last`].
    #[serde(flatten)]
    pub site: SiteAmount,
    /// What it gained from `since` to `until`, when it last reached a new high.
    pub gained: Amount,
    pub since: Moment,
    pub until: Moment,
    /// How many new highs that took.
    pub steps: u64,
    /// What held its blocks in [`Growth::last`], largest first. Lost blocks have no holder.
    pub held_by: Vec<HolderIndex>,
    /// The part of it that had no holder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unheld: Amount,
}

/// The heap passed its limit, or a request failed.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pressure {
    pub event: PressureEvent,
    pub space: Space,
    /// The request. A size that overflowed is the highest number.
    pub size: u64,
    pub stack: StackIndex,
    /// How often a request from this stack failed. The rest describes the first time.
    pub count: u64,
    /// That space alone, with its largest sites.
    pub state: State,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PressureEvent {
    PassedLimit {
        limit: u64,
        raised_to: u64,
    },
    Failed,
    /// The size has its highest bit set.
    NegativeSize,
}
