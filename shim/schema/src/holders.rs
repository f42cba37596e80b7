//! What keeps blocks alive, and what last did for those that are lost.

use crate::{SiteAmount, StackIndex, is_default};
use serde::{Deserialize, Serialize};

/// An index into [`Dump::holders`](crate::Dump::holders).
pub type HolderIndex = u32;

/// The blocks of one site that are reached in one way.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Holder {
    #[serde(flatten)]
    pub site: SiteAmount,
    pub from: HeldFrom,
    /// Some are reached only through others of these, as the nodes of a list or a tree are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: bool,
    /// Steps between `from` and these blocks have been left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips: bool,
    /// If these are Python objects, the type of one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_type: Option<String>,
    /// These are the storage of Python objects, such as the items of a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_object_storage: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HeldFrom {
    /// Other blocks, which come earlier in the list.
    Blocks(HolderIndex),
    /// A module's data. This is an index into [`Dump::frames`](crate::Dump::frames).
    Global(u32),
    /// A module's thread-local data. The frame's address is an offset in its TLS segment.
    ThreadLocal(ThreadName, u32),
    /// Thread-specific data, or the thread-local data of a library that `dlopen` loaded.
    ThreadData(ThreadName),
    /// The stack or the registers.
    Stack(ThreadName),
    /// A variable of a Python module, as `module.name`.
    Python(String),
    /// Any other memory, with the mapping's start and its name, if it has one.
    Mapping(u64, String),
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct ThreadName {
    /// The main thread's is the pid. Zero if it is not known.
    pub tid: u32,
    pub name: String,
}

/// The blocks that a definitely lost block leads to and that lead back to it, by pointers to their
/// starts. One such block of each stack is examined.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Cycle {
    /// Their stacks, that of the definitely lost one first.
    pub members: Vec<StackIndex>,
    pub blocks: u32,
    /// How many ordered pairs of them a pointer joins. In a plain ring that is `blocks`.
    pub links: u32,
}

/// Definitely lost blocks of one site, and the freed blocks that were the last seen to point to them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Loss {
    #[serde(flatten)]
    pub site: SiteAmount,
    /// Absent if the holders had a megabyte or more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder_size: Option<u64>,
    pub holder_allocated_at: StackIndex,
    pub holder_freed_at: StackIndex,
}
