//! The size of each site over time, from which growth is judged.
//!
//! Time is the count of allocations. A *weight* is bytes plus blocks, so that it rises with a handle
//! or an empty block too. A *step* is an allocation that took a site to a new highest weight.

use crate::{Amount, HolderIndex, Resource, SiteAmount, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Moment {
    /// How many allocations there had been, in all spaces together.
    pub allocs: u64,
    /// Microseconds since the shim started.
    pub micros: u64,
}

/// One moment, by every clock.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Clocks {
    pub allocs: u64,
    pub releases: u64,
    /// Since the shim started.
    pub micros: u64,
    /// Processor time outside the kernel, of all threads together.
    pub user_micros: u64,
}

impl Clocks {
    pub fn moment(self) -> Moment {
        let Self { allocs, micros, .. } = self;
        Moment { allocs, micros }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            allocs: self.allocs.saturating_sub(earlier.allocs),
            releases: self.releases.saturating_sub(earlier.releases),
            micros: self.micros.saturating_sub(earlier.micros),
            user_micros: self.user_micros.saturating_sub(earlier.user_micros),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Histories {
    /// The start of `main`, the fork, or the last call of `leakshim_warm_up_done`.
    pub from: Clocks,
    /// It was that call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_warm: bool,
    pub until: Clocks,
    /// The program's sites that changed meanwhile, except those whose blocks were all short-lived.
    pub sites: Vec<History>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct History {
    /// As it was in the end. One stack may have several histories.
    pub site: SiteAmount,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    pub course: Course,
    /// What held its blocks, largest first. If most were freed, this may be from just before that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<HolderIndex>,
    /// The part of it that had no holder in the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unheld: Amount,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Course {
    /// What was live at [`Histories::from`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Amount,
    /// What was live at the last step.
    pub high: Amount,
    pub steps: u64,
    pub first_step: Clocks,
    pub last_step: Clocks,
    /// The time and the weight of the last step but one.
    pub previous_step: [u64; 2],
    /// A window ends after this long, or where the next opens.
    pub window_length: u64,
    /// For each, in order: when it opened, the least weight in it, and the weight after it.
    pub windows: Vec<[u64; 3]>,
}
