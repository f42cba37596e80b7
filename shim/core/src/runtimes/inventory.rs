//! What a runtime tells a check of its resources, in terms that name no vendor. Plain data.

use crate::events::watchers::Allocation;
use crate::ledger::Totals;
use crate::sys::Span;
use crate::unwind::SiteId;
use leakshim_schema::{Kind, Resource, Space};

#[derive(Clone, Default)]
pub struct Inventory {
    /// Those that were reclaimed come first, the latest last.
    pub items: Vec<Item>,
    /// A word in the span points to the item with this index: the first to its start, and the others
    /// into it. An item can have several, or none.
    pub targets: Vec<(Span, usize)>,
    /// By space.
    pub totals: [Totals; Space::ALL.len()],
    pub unchecked: Vec<UncheckedBuffers>,
}

/// A resource that the program has not released.
#[derive(Clone)]
pub struct Item {
    pub allocation: Allocation,
    pub resource: Resource,
    pub device: Option<u32>,
    pub context: Option<u32>,
    /// Its memory, if the host can read that and keep pointers in it.
    pub contents: Span,
    /// Its verdict if nothing points to it.
    pub worst_kind: Kind,
    pub made_for: MadeFor,
    /// It is the program's own host memory, which the runtime was only told of.
    pub is_host_memory: bool,
    pub reclaimed: Option<Reclaimed>,
}

/// Whose a resource is when the vendor's code, and not the program's, has asked the driver for it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum MadeFor {
    /// It belongs to whoever called the vendor's runtime, as memory does.
    Caller,
    /// The vendor's runtime keeps it for itself, as it does loaded code.
    Runtime,
    /// The same, and even if the program has a pointer to it.
    Driver,
}

/// The runtime has taken the resource back without being asked.
#[derive(Clone)]
pub struct Reclaimed {
    pub at: Option<SiteId>,
    /// What looked like pointers in its contents.
    pub pointers: Vec<usize>,
}

/// Buffers from one site whose guards or poison were not read back.
#[derive(Clone)]
pub struct UncheckedBuffers {
    pub site: SiteId,
    pub blocks: u64,
    pub reason: String,
    pub severity: Severity,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Severity {
    /// A known limit, which leaves the check complete.
    Expected,
    /// Their turn has yet to come, which matters only if the process is ending.
    Pending,
    Failure,
}

impl Item {
    /// What it held when it was reclaimed.
    pub fn saved_pointers(&self) -> &[usize] {
        self.reclaimed.as_ref().map_or(&[], |old| &old.pointers)
    }
}
