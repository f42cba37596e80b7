//! The unfreed blocks of one kind of resource, grouped by stack and verdict.

use crate::{CudaDetails, Space, StackIndex, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    /// The one figure by which amounts are compared and budgeted: the bytes, or else the count.
    pub fn weight(self, space: Space) -> u64 {
        match space.has_bytes() {
            true => self.bytes,
            false => self.blocks,
        }
    }

    /// Each dump's sums fit in 64 bits, but those of many together need not.
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            blocks: self.blocks.saturating_add(other.blocks),
        }
    }

    /// Neither figure goes below zero.
    pub fn less(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            blocks: self.blocks.saturating_sub(other.blocks),
        }
    }

    /// The larger of each figure.
    pub fn most(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            blocks: self.blocks.max(other.blocks),
        }
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = self.plus(other);
    }
}

/// What was live from one stack.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct SiteAmount {
    pub space: Space,
    pub stack: StackIndex,
    #[serde(flatten)]
    pub live: Amount,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Heap {
    pub allocs: u64,
    /// The C and C++ runtimes' own blocks count as freed, and have no record.
    pub frees: u64,
    pub bytes_allocated: u64,
    pub records: Vec<Record>,
}

/// Memcheck's verdicts, in the order in which it lists records of equal size.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Reachable,
    Possible,
    Indirect,
    Definite,
}

/// Why an interior pointer was taken for a pointer to the start of its block.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Heuristic {
    StdString,
    Length64,
    NewArray,
    MultipleInheritance,
}

/// Blocks that agree in everything but their size.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Record {
    pub stack: StackIndex,
    pub kind: Kind,
    pub bytes: u64,
    pub blocks: u64,
    /// For definitely lost blocks, the bytes of the same heap that are lost through them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub indirect_bytes: u64,
    /// For indirectly lost host blocks, the stack of the definitely lost block that leads to them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<StackIndex>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heuristic: Option<Heuristic>,
    /// The device's ordinal, for what the driver handed out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cuda: CudaDetails,
}
