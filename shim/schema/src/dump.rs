//! The top level of a dump.

use crate::python::Python;
use crate::{
    Cycle, Descriptor, Ending, Error, Frame, Growth, Heap, Holder, HolderIndex, Loss, Module,
    Pressure, Process, Space, Stack, StackIndex, ThreadStacks, UncheckedBuffers,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The newest version. An older reader would see no growth in a dump that has histories, and does
/// not know a Python variable as a holder.
pub const FORMAT_VERSION: u32 = 2;
/// The version of a dump that has neither, which older readers can still judge.
pub const PLAIN_FORMAT_VERSION: u32 = 1;

/// The first key of every dump, by which a dump is told from other files.
pub const FORMAT_KEY: &str = "leakshim_dump";

/// What one check of one process found.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Dump {
    /// The format version. It stays the first field.
    pub leakshim_dump: u32,
    /// The id of the task that made the check. It orders the dump against processes that
    /// started within the same clock tick.
    #[serde(default)]
    pub checker_pid: u32,
    pub process: Process,
    pub ending: Ending,
    /// Why the check cannot be trusted, a sentence each. Only an empty list can pass as clean.
    pub incomplete: Vec<String>,
    /// Lesser caveats, which leave the verdict standing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// By its number, the frames of each group of recursive calls that a folded stack leaves out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub recursions: BTreeMap<u64, Vec<u32>>,
    /// Present if the process had an interpreter that the shim knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Python>,
    /// Each name that the program gave to `leakshim_scope_begin`, once, in order of time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// Where the thread was when the signal of [`Ending::Signal`] struck it. The stack's first
    /// frame stands for the signal, and the second is the interrupted instruction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signalled_at: Option<StackIndex>,
    pub host: Heap,
    /// Cycles of pointers among the host's lost blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycles: Vec<Cycle>,
    /// Device memory. Present if the program used CUDA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Heap>,
    /// Pinned and registered host memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Heap>,
    /// Driver handles. A record's `blocks` counts handles, and its `bytes` is zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handles: Option<Heap>,
    /// The program's own mappings. Absent only if they were not checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mappings: Option<Heap>,
    /// Joinable threads: `definite` if they have ended, and otherwise `reachable`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<Heap>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thread_stacks: Vec<ThreadStacks>,
    /// Under `LEAKSHIM_TRACK_FDS`, those that the program opened and did not close.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descriptors: Option<Heap>,
    /// The same one by one, with all others that were open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_descriptors: Vec<Descriptor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Error>,
    /// Device buffers that `LEAKSHIM_GUARD` or `LEAKSHIM_POISON` could not cover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked_buffers: Vec<UncheckedBuffers>,
    /// The text of the program's own `__lsan_default_suppressions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suppressions: Option<String>,
    /// Present under `LEAKSHIM_GROWTH`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<Growth>,
    /// The steps of every path from a root, for `growth` and `held_by` to refer to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// Under `LEAKSHIM_GROWTH` or `LEAKSHIM_EXPLAIN`, the chief holders of each site at the check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<HolderIndex>,
    /// Under `LEAKSHIM_EXPLAIN`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// Under `LEAKSHIM_SOFT_MAX` or `LEAKSHIM_GROWTH`, in order of time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pressure: Vec<Pressure>,
    /// Present under `LEAKSHIM_RESIDENT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident: Option<crate::Resident>,
    /// Present under `LEAKSHIM_UNWIND=verify`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
}

impl Dump {
    pub fn heap(&self, space: Space) -> Option<&Heap> {
        match space {
            Space::Host => Some(&self.host),
            Space::Device => self.device.as_ref(),
            Space::Pinned => self.pinned.as_ref(),
            Space::Handles => self.handles.as_ref(),
            Space::Mappings => self.mappings.as_ref(),
            Space::Threads => self.threads.as_ref(),
            Space::Descriptors => self.descriptors.as_ref(),
        }
    }

    pub fn set_heap(&mut self, space: Space, heap: Heap) {
        match space {
            Space::Host => self.host = heap,
            Space::Device => self.device = Some(heap),
            Space::Pinned => self.pinned = Some(heap),
            Space::Handles => self.handles = Some(heap),
            Space::Mappings => self.mappings = Some(heap),
            Space::Threads => self.threads = Some(heap),
            Space::Descriptors => self.descriptors = Some(heap),
        }
    }

    /// The heaps that the dump has, in the order of a report.
    pub fn heaps(&self) -> impl Iterator<Item = (Space, &Heap)> {
        let spaces = Space::ALL.into_iter();
        spaces.filter_map(|space| Some((space, self.heap(space)?)))
    }
}

/// How the fast unwinder compared with the reference one.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Verification {
    pub stacks: u64,
    pub disagreements: u64,
}
