//! The record of a block in one of the shim's own slabs. May run anywhere.

use super::{Block, Family, alias, scoped};
use crate::allocator::clear;
use crate::allocator::slabs::{Class, GUARD, Slab, Slot};
use crate::sys::arch::materialize;
use crate::unwind::SiteId;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// From the highest bit: the family (3 bits), whether the program has been told of the slack, the
/// slack (7 bits), and the stack's number (21 bits). The *slack* is the room that the block leaves in
/// its slot. A free slot has no family, and keeps the rest for the report of a second free.
#[derive(Clone, Copy)]
pub struct Record(u32);

impl Record {
    const FAMILY_SHIFT: u32 = Slot::LIVE.trailing_zeros();
    const USES_SLACK: u32 = Slot::POOLED;

    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.0 & Slot::LIVE != 0
    }

    #[inline(always)]
    pub fn is_of(self, family: Family) -> bool {
        self.0 >> Self::FAMILY_SHIFT == family as u32
    }

    /// For a free slot: whether it has ever had a block.
    #[inline(always)]
    pub fn was_used(self) -> bool {
        self.0 & !Slot::POOLED != 0
    }

    #[inline(always)]
    pub fn uses_slack(self) -> bool {
        self.0 & Self::USES_SLACK != 0
    }
}

/// A slot, with its record as it was when it was looked up.
#[derive(Clone, Copy)]
pub struct Place {
    pub slot: Slot,
    pub class: Class,
    pub record: Record,
}

impl Place {
    #[inline(always)]
    pub fn new(slot: Slot, class: Class) -> Self {
        let record = Record(slot.record.load(Acquire));
        Self {
            slot,
            class,
            record,
        }
    }

    /// The slot that `address` lies in.
    #[inline(always)]
    pub fn around(address: usize) -> Option<Self> {
        Slab::slot_at(address).map(|(slot, class)| Self::new(slot, class))
    }

    /// The slot that starts at `address`.
    #[inline(always)]
    pub fn at(address: usize) -> Option<Self> {
        Self::around(address).filter(|place| place.slot.address() == address)
    }

    /// Every slot that has been carved, in order of address.
    #[inline(always)]
    pub fn for_each(mut visit: impl FnMut(Self)) {
        for slab in Slab::all() {
            let class = slab.class();
            slab.slots().for_each(|slot| visit(Self::new(slot, class)));
        }
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        let slack = (self.record.0 >> SiteId::BITS) as usize % Class::MAX_ALIGNMENT;
        self.class.room().wrapping_sub(slack)
    }

    /// How much of the slot the program may have written.
    #[inline(always)]
    pub fn usable_size(self) -> usize {
        match self.record.uses_slack() {
            true => self.class.room(),
            false => self.size(),
        }
    }

    /// Its block, or the last that it had, without the scope.
    #[inline(always)]
    pub fn unscoped_block(self) -> Block {
        let family = Family::numbered(self.record.0 >> Record::FAMILY_SHIFT);
        let site = alias::resolve(self.record.0 % (1 << SiteId::BITS));
        Block::new(self.slot.address(), self.size(), family, site)
    }

    /// Its block, or the last that it had.
    #[inline(always)]
    pub fn block(self) -> Block {
        let mut block = self.unscoped_block();
        block.site.1 = scoped::scope_of(block.address);
        block
    }

    #[inline(always)]
    pub fn live_block(self) -> Option<Block> {
        self.record.is_live().then(|| self.block())
    }

    /// From now on the program may write to all the room in the slot, which this returns.
    pub fn open_slack(self) -> usize {
        if !self.record.uses_slack() {
            self.slot
                .record
                .store(self.record.0 | Record::USES_SLACK, Relaxed);
        }
        self.class.room()
    }

    /// # Safety
    /// The program must be giving up the block.
    #[inline(always)]
    pub unsafe fn vacate(self, note: usize) {
        let kept = self.record.0 & !(Slot::LIVE | Slot::POOLED);
        let address = materialize(self.slot.address());
        // The note comes first, as a check takes a free slot without one for a damaged one.
        // SAFETY: the caller's promise.
        unsafe { self.slot.leave_note(note) };
        self.slot.record.store(kept, Release);
        materialize(address);
    }
}

/// Puts a guard after the block and then records it, so that a check never misses the guard.
///
/// # Safety
/// The slot must be the caller's, and `size` must be of its class.
#[inline(always)]
pub unsafe fn record(slot: Slot, class: Class, size: usize, family: Family, site: SiteId) {
    // SAFETY: the caller's promise. The slot's own guard leaves room for this one.
    unsafe { ((slot.address() + size) as *mut usize).write_unaligned(GUARD) };
    let slack = (class.room() - size) as u32;
    let record = (family as u32) << Record::FAMILY_SHIFT | slack << SiteId::BITS | site.0;
    slot.record.store(record, Release);
}

/// Makes a zeroed block in a free slot, and returns its address.
///
/// # Safety
/// As [`record`].
#[inline(always)]
pub unsafe fn occupy(slot: Slot, class: Class, size: usize, family: Family, site: SiteId) -> usize {
    let address = materialize(slot.address());
    // SAFETY: the caller's promise.
    unsafe {
        // Otherwise a check could find a slot that has lost its note, and take it for a damaged one.
        slot.record.store(0, Relaxed);
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        clear::small(address, class.room());
        record(slot, class, size, family, site);
    }
    address
}
