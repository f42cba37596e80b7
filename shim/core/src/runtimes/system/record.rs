//! The ledger of mappings, threads and descriptors. Runs in their hooks, and in a check.

use crate::events::watchers::{Allocation, Space};
use crate::ledger::{Counts, Ledger, Tracked};
use crate::sys::Span;
use crate::unwind::SiteId;

pub(super) static LEDGER: Ledger<Record> = Ledger::new();

#[derive(Clone, Copy)]
pub struct Record {
    /// For a thread the address is its ticket, and for a descriptor its number.
    pub allocation: Allocation,
    pub detail: Detail,
    /// It is no leak even if it is never released.
    pub is_excused: bool,
    counts: Counts,
}

#[derive(Clone, Copy)]
pub enum Detail {
    /// `origin` is what `mmap` returned. It is not the start once a part has been unmapped.
    Mapping { origin: usize },
    /// A child of a raw `fork` has its parent's records, and none of its threads.
    Thread { pid: i32 },
    /// `identity` is the file's device and inode, which show whether the number has been reused.
    Descriptor { identity: (u64, u64), by: OpenedBy },
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum OpenedBy {
    Program,
    Parent,
    Driver,
}

impl Record {
    pub(super) fn new(space: Space, span: Span, site: SiteId, detail: Detail) -> Self {
        Self {
            allocation: Allocation {
                space,
                address: span.start,
                size: span.len(),
                site,
            },
            detail,
            is_excused: crate::threads::thread::is_ignoring(),
            counts: Counts {
                references: 1,
                dependents: 0,
            },
        }
    }

    pub fn span(&self) -> Span {
        self.allocation.address..self.allocation.address + self.allocation.size
    }

    /// The same record for a part of its span.
    pub fn part(mut self, span: Span) -> Self {
        (self.allocation.address, self.allocation.size) = (span.start, span.len());
        self
    }
}

impl Tracked for Record {
    type Key = (Space, usize);

    fn key(&self) -> Self::Key {
        (self.allocation.space, self.allocation.address)
    }

    fn allocation(&self) -> Allocation {
        self.allocation
    }

    fn counts(&mut self) -> &mut Counts {
        &mut self.counts
    }

    fn is_counted(&self) -> bool {
        false
    }

    fn may_be_replaced(&self) -> bool {
        true
    }
}
