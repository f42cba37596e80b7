//! Stacks as raw addresses, with all that is needed to name them later.

use crate::python::Splice;
use serde::{Deserialize, Serialize};

/// An index into [`Dump::stacks`](crate::Dump::stacks).
pub type StackIndex = u32;

/// An executable or shared library that some frame lies in. It may have been unloaded since.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Module {
    /// Absolute, unless the module is no file (the vDSO). Bytes that are not UTF-8 are replaced.
    pub path: String,
    /// The exact path, present only where `path` had to replace something.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_bytes: Option<Vec<u8>>,
    /// The load bias: a run-time address is `base` plus an address in the ELF file.
    pub base: u64,
    /// The GNU build id in lower-case hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// For a module with no build id, the file's size and its modification time in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_and_mtime: Option<(u64, u64)>,
}

/// A module's index and an address in its ELF file; or no module and a run-time address.
///
/// The address is ready to be looked up: it is the return address minus one, or the very
/// instruction that a signal interrupted. A key of [`Dump::recursions`](crate::Dump::recursions),
/// with no module, stands for the calls that a folded stack leaves out.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Frame(pub Option<u32>, pub u64);

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Stack {
    /// The symbol that the program called, mangled: `malloc`, `_Znwm`, `cuMemAlloc_v2`.
    pub function: String,
    /// Indices into [`Dump::frames`](crate::Dump::frames), innermost first. The first lies in
    /// the shim and is named by `function`; the rest are its callers.
    pub frames: Vec<u32>,
    /// The test that was running, as an index into [`Dump::scopes`](crate::Dump::scopes). The
    /// same frames are listed once for each test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<u32>,
    /// The Python frames, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub python: Vec<Splice>,
    /// If Python objects from here are lost, the type of one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object_type: Option<String>,
}
