//! What only the records of threads and descriptors have.

use crate::StackIndex;
use serde::{Deserialize, Serialize};

/// The stacks that glibc keeps for the ended, unjoined threads from one site.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct ThreadStacks {
    /// Where the threads were created.
    pub stack: StackIndex,
    /// Bytes of address space.
    pub reserved: u64,
    /// How many of those have been written.
    pub resident: u64,
}

/// A file descriptor that was open at the check.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Descriptor {
    pub number: u32,
    /// A path, a socket's addresses, or the kernel's name for it, such as `pipe:[3541]`.
    pub target: String,
    /// For a socket, its address family, such as `AF_UNIX`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    pub opener: Opener,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Opener {
    /// The program, at this stack. It has no callers if the shim did not see the call.
    Program(StackIndex),
    /// It was open when the process was forked, or began this program.
    Parent,
    /// The program has put something in the place of stdin, stdout or stderr.
    Standard,
    /// A device's driver, for itself.
    Driver,
}
