//! One block that a pool has handed out. May run anywhere.

use crate::events::watchers::Allocation;
use crate::heap::records;
use crate::sys::Span;
use crate::unwind::SiteId;

#[derive(Clone, Copy)]
pub struct Block {
    pub allocation: Allocation,
    pub device: Option<u32>,
    pub owner: Option<Owner>,
    pub is_ignored: bool,
    /// It comes from one of Valgrind's client requests, so the rest of its slab is not reported.
    pub is_annotated: bool,
    /// Its place in time among the pools' blocks of its space.
    pub(super) serial: u64,
    /// The end of the last slab that has counted it, or zero.
    pub(super) slabs_end: usize,
}

/// An object by which the program holds a block, and whose end is the block's too.
#[derive(Clone, Copy)]
pub struct Owner {
    pub address: usize,
    /// The start and the stack of the heap block that it is in, if it is in one.
    origin: Option<(usize, SiteId)>,
}

impl Owner {
    pub(super) fn at(address: usize) -> Self {
        let block = records::may_be_in_block(address).then(|| records::find_around(address));
        let origin = block.flatten().map(|it| (it.address, it.site.unscoped()));
        Self { address, origin }
    }

    /// A pool may fail to tell of a release. CuPy does once the thread's hooks have been dropped.
    pub(super) fn has_ended(&self) -> bool {
        self.origin.is_some_and(|(start, site)| {
            records::find(start).is_none_or(|now| now.site.unscoped() != site)
        })
    }
}

impl Block {
    /// An empty block is held by a pointer to its address.
    pub fn span(&self) -> Span {
        let Allocation { address, size, .. } = self.allocation;
        address..address + size.max(1)
    }
}
