//! What the resident set is made of.

use crate::{Amount, StackIndex, is_default};
use serde::{Deserialize, Serialize};

/// Resident bytes by their use. Each byte is in one part.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ResidentParts {
    /// Live heap blocks, with glibc's headers and padding.
    pub live: u64,
    /// The rest of the allocator's memory.
    pub free: u64,
    /// Anonymous and shared memory that is in no other part.
    pub mappings: u64,
    pub stacks: u64,
    /// Mapped files, with the code and the static data of the program and its libraries.
    pub files: u64,
    /// The shim's code, tables and quarantine.
    pub own: u64,
}

impl ResidentParts {
    /// All but the shim's own.
    pub fn total(&self) -> u64 {
        let parts = [self.live, self.free, self.mappings, self.stacks, self.files];
        parts.into_iter().fold(0, u64::saturating_add)
    }
}

/// The live blocks of one stack that keep the allocator from giving free memory back.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pin {
    pub stack: StackIndex,
    #[serde(flatten)]
    pub live: Amount,
    /// Their share of [`ResidentParts::free`].
    pub pinned: u64,
}

/// All that is known of the resident set but the sites.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ResidentFigures {
    #[serde(flatten)]
    pub parts: ResidentParts,
    /// The live blocks as they were asked for, resident or not.
    pub requested: Amount,
    /// How many of the free bytes no live block pins.
    pub unpinned: u64,
    /// How many of them `malloc_trim(0)` would give back. Absent unless the allocator is glibc's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trimmable: Option<u64>,
    /// The figures are from before the exit handlers or Python's teardown, and not from the check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_before_exit: bool,
    /// The kernel did not say which of a mapping's pages are resident, only how many.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_estimate: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Resident {
    #[serde(flatten)]
    pub figures: ResidentFigures,
    /// Those that pin most, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
}
