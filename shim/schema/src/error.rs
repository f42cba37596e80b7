//! Faults that were seen while the program ran.

use crate::StackIndex;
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
}
