//! Faults that were seen while the program ran.

use crate::{BadFree, Damage, StackIndex};
use serde::{Deserialize, Serialize};

/// All occurrences of one fault at one pair of stacks. The figures are the first occurrence's.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Error {
    pub fault: Fault,
    pub count: u64,
    /// The call that was at fault, or that brought the fault to light.
    pub stack: StackIndex,
    pub address: u64,
    /// The size of the block concerned.
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocated_at: Option<StackIndex>,
    /// Where the block was freed, if that was before the call at `stack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub freed_at: Option<StackIndex>,
    /// Where an earlier block at the same address was allocated, and where it was freed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_life: Option<[StackIndex; 2]>,
    /// For a mismatched release, the stacks of the definitely lost blocks that the block pointed
    /// to. Such a release often skips the destructors that would have freed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<StackIndex>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// `free`, `delete` or `delete[]` of a block that came from another of the three families.
    ///
    /// The shim cannot see operators that are inlined or private to a module, so `report-cli`
    /// drops those mismatches that the symbols explain.
    MismatchedFree,
    /// A sized `delete` that named this size rather than the block's.
    MismatchedSize(u64),
    /// A plain `delete` of a block from an aligned `new`, or the reverse.
    MismatchedAlignment,
    /// A `free`, `delete` or `realloc` of something that is no live block.
    InvalidFree(BadPointer),
    /// The guard after a host block was written to.
    HeapOverrun(Damage),
    /// The guard before a host block was written to.
    HeapUnderrun(Damage),
    /// The first word of a freed host block was written to.
    HeapWriteAfterFree(Damage),
    /// The driver refused to release an address.
    InvalidDeviceFree(BadFree),
    /// The guard after a device buffer was written to.
    DeviceOverrun(Damage),
    /// The guard before a device buffer was written to.
    DeviceUnderrun(Damage),
    /// A freed device buffer lost its poison while it was held back.
    DeviceWriteAfterFree(Damage),
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BadPointer {
    /// It lies this many bytes inside a block that was freed.
    Freed(u64),
    /// It lies this many bytes inside a live block, or its slack.
    Interior(u64),
    Stack,
    Global,
    Unknown,
}

impl Fault {
    pub fn is_mismatch(&self) -> bool {
        matches!(
            self,
            Self::MismatchedFree | Self::MismatchedSize(_) | Self::MismatchedAlignment
        )
    }

    pub fn damage(&self) -> Option<&Damage> {
        match self {
            Self::HeapOverrun(damage)
            | Self::HeapUnderrun(damage)
            | Self::HeapWriteAfterFree(damage)
            | Self::DeviceOverrun(damage)
            | Self::DeviceUnderrun(damage)
            | Self::DeviceWriteAfterFree(damage) => Some(damage),
            _ => None,
        }
    }
}
