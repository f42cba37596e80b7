//! A slab and its slots. May run anywhere; the lists and counts belong to whoever holds the lock of
//! the slab's arena, or of the pool.

use super::class::Class;
use super::region::{self, SLAB};
use crate::sys::arch::ADDRESS_BITS;
use crate::sys::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use crate::sys::{Span, WORD};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The last word of every slot, and so also the word before every block. Its bytes are equal, so that
/// copies of it may overlap, and it is no address.
pub const GUARD: usize = usize::MAX / 0xff * 0xcb;
/// The first slot leaves room for a guard before it, and is as aligned as any.
const FIRST_SLOT: usize = Class::MAX_ALIGNMENT;

#[repr(C, align(64))]
pub struct Slab {
    /// A 32-bit record for each slot, and after those a byte for each that a check uses.
    records: AtomicUsize,
    slot_size: AtomicU32,
    /// 2^32 over the slot size, rounded up, which divides any offset in a slab exactly.
    reciprocal: AtomicU32,
    /// How many slots have been made ready for use. Zero for a slab that has no class.
    carved: AtomicU32,
    class_index: AtomicU8,
    pub(super) arena: AtomicU8,
    pub(super) is_listed: AtomicBool,
    /// The pool has it, without its pages. Only the pool reads or writes this.
    pub(super) is_released: AtomicBool,
    /// How many slots are free and in no thread's cache.
    pub(super) pooled: AtomicU32,
    /// Where the search for those goes on.
    pub(super) cursor: AtomicU32,
    /// The indices of its neighbours in a [`List`].
    links: [AtomicU32; 2],
}

const _: () = assert!(size_of::<Slab>() == region::DESCRIPTOR);

/// Where a block may lie. It has an offset rather than an address, since a stray copy of an address
/// could hide a leak.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slot {
    offset: usize,
    pub record: &'static AtomicU32,
}

impl Slot {
    /// Any of these bits of a record says that the slot has a live block.
    pub const LIVE: u32 = 7 << 29;
    /// In the record of a free slot: it is in no thread's cache. A live block may use the bit.
    pub const POOLED: u32 = 1 << 28;
    const SCRAMBLE: [usize; 2] = [0x9e37_79b9_7f4a_7c15, 0xf1de_83e1_9937_733d];

    #[inline(always)]
    pub fn address(self) -> usize {
        region::start() + self.offset
    }

    #[inline(always)]
    pub fn slab(self) -> &'static Slab {
        Slab::at(self.offset / SLAB)
    }

    /// Leaves a note, three bits wider than an address, in the first word of a free slot, which glibc
    /// overwrites too. It is scrambled, so that nearly any write to it shows.
    ///
    /// # Safety
    /// The slot must be the caller's, and have no live block.
    #[inline(always)]
    pub unsafe fn leave_note(self, note: usize) {
        let word = (!note).wrapping_mul(Self::SCRAMBLE[0]);
        // SAFETY: the caller's promise.
        unsafe { (self.address() as *mut usize).write(word) };
    }

    /// For a free slot. `None` if the program has written over it.
    #[inline(always)]
    pub fn note(self) -> Option<usize> {
        // SAFETY: a slot stays mapped.
        let word = unsafe { (self.address() as *const usize).read_volatile() };
        Some(!word.wrapping_mul(Self::SCRAMBLE[1])).filter(|note| note >> (ADDRESS_BITS + 3) == 0)
    }

    /// The byte that a check keeps for it.
    #[inline(always)]
    pub fn scan_byte(self) -> &'static AtomicU8 {
        let slab = self.slab();
        let records = slab.records.load(Relaxed);
        let index = (self.record.as_ptr() as usize).wrapping_sub(records) / size_of::<u32>();
        let bytes = records + slab.capacity() * size_of::<u32>();
        // SAFETY: the bytes follow the records, and stay mapped.
        unsafe { &*((bytes + index.min(slab.capacity() - 1)) as *const AtomicU8) }
    }
}

impl Slab {
    /// Index zero is never used, and so stands for none.
    #[inline(always)]
    pub(super) fn at(index: usize) -> &'static Self {
        // SAFETY: callers have the index from an address in the region, and zeroes are a descriptor.
        unsafe { &*(region::descriptor(index) as *const Self) }
    }

    pub(super) fn index(&self) -> usize {
        (std::ptr::from_ref(self) as usize - region::descriptor(0)) / region::DESCRIPTOR
    }

    pub(super) fn span(&self) -> Span {
        let start = region::start() + self.index() * SLAB;
        start..start + SLAB
    }

    /// In order of address.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        (0..region::span().len() / SLAB).map(Self::at)
    }

    /// The slot that `address` lies in, with its class.
    #[inline(always)]
    pub fn slot_at(address: usize) -> Option<(Slot, Class)> {
        let offset = region::offset_of(address)?;
        let slab = Self::at(offset / SLAB);
        let within = ((offset % SLAB) as u32).wrapping_sub(FIRST_SLOT as u32);
        let index = (u64::from(within) * u64::from(slab.reciprocal.load(Relaxed))) >> 32;
        (index < u64::from(slab.carved.load(Acquire))).then(|| {
            let class = slab.class();
            let start = offset - within as usize + index as usize * class.size;
            (slab.slot_with(start, index as usize), class)
        })
    }

    #[inline(always)]
    fn slot_with(&self, offset: usize, index: usize) -> Slot {
        let record = self.records.load(Relaxed) + index * size_of::<u32>();
        // SAFETY: the index is that of a slot, and the memory of records stays mapped.
        let record = unsafe { &*(record as *const AtomicU32) };
        Slot { offset, record }
    }

    #[inline(always)]
    pub(super) fn slot(&self, index: usize) -> Slot {
        self.slot_with(
            self.index() * SLAB + FIRST_SLOT + index * self.class().size,
            index,
        )
    }

    /// Those that have been carved.
    #[inline(always)]
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.carved()).map(|index| self.slot(index))
    }

    #[inline(always)]
    pub fn class(&self) -> Class {
        Class {
            index: self.class_index.load(Relaxed).into(),
            size: self.slot_size.load(Relaxed) as usize,
        }
    }

    #[inline(always)]
    pub(super) fn carved(&self) -> usize {
        self.carved.load(Acquire) as usize
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        ((SLAB - FIRST_SLOT) * self.reciprocal.load(Relaxed) as usize) >> 32
    }

    /// How much memory the records of a slab of this class need.
    pub(super) fn records_length(class: Class) -> usize {
        ((SLAB - FIRST_SLOT) / class.size * (size_of::<u32>() + 1)).next_multiple_of(64)
    }

    /// Leaves it without slots. Returns its records and their class, if it has any.
    pub(super) fn clear(&self) -> Option<(usize, Class)> {
        let had_slots = self.carved.swap(0, Release) != 0;
        had_slots.then(|| (self.records.load(Relaxed), self.class()))
    }

    /// # Safety
    /// It must be cleared, and have [`Self::records_length`] bytes at `records` to itself.
    pub(super) unsafe fn assign(&self, class: Class, records: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            (records as *mut u8).write_bytes(0, Self::records_length(class));
            ((self.span().start + FIRST_SLOT - WORD) as *mut usize).write(GUARD);
        }
        self.records.store(records, Relaxed);
        self.slot_size.store(class.size as u32, Relaxed);
        self.reciprocal
            .store((1_u64 << 32).div_ceil(class.size as u64) as u32, Relaxed);
        self.class_index.store(class.index as u8, Relaxed);
        self.pooled.store(0, Relaxed);
        self.cursor.store(0, Relaxed);
    }

    /// Makes up to `most` more slots ready, and gives each to `take`.
    pub(super) fn carve(&self, most: usize, mut take: impl FnMut(Slot)) {
        let (end, room) = (
            self.capacity().min(self.carved() + most),
            self.class().room(),
        );
        for slot in (self.carved()..end).map(|index| self.slot(index)) {
            // SAFETY: nobody has had the slot yet.
            unsafe {
                slot.leave_note(0);
                ((slot.address() + room) as *mut usize).write(GUARD);
            }
            take(slot);
        }
        self.carved.store(end as u32, Release);
    }

    pub fn clear_scan_bytes(&self) {
        self.slots()
            .for_each(|slot| slot.scan_byte().store(0, Relaxed));
    }
}

/// Slabs, linked through their descriptors.
#[derive(Clone, Copy)]
pub(super) struct List {
    /// The indices of the newest and of the oldest.
    ends: [u32; 2],
    pub length: usize,
}

impl List {
    pub const EMPTY: Self = Self {
        ends: [0; 2],
        length: 0,
    };

    fn end(&self, which: usize) -> Option<&'static Slab> {
        (self.length > 0).then(|| Slab::at(self.ends[which] as usize))
    }

    pub fn newest(&self) -> Option<&'static Slab> {
        self.end(0)
    }

    pub fn oldest(&self) -> Option<&'static Slab> {
        self.end(1)
    }

    /// Link 0 leads to the next newer slab, and link 1 to the next older.
    fn set_link(&mut self, from: u32, link: usize, to: u32) {
        match from {
            0 => self.ends[1 - link] = to,
            _ => Slab::at(from as usize).links[link].store(to, Relaxed),
        }
    }

    pub fn push(&mut self, slab: &Slab) {
        let (index, older) = (slab.index() as u32, self.ends[0]);
        slab.links[0].store(0, Relaxed);
        slab.links[1].store(older, Relaxed);
        self.set_link(older, 0, index);
        self.ends[0] = index;
        self.length += 1;
        slab.is_listed.store(true, Relaxed);
    }

    pub fn remove(&mut self, slab: &Slab) {
        let [newer, older] = slab.links.each_ref().map(|link| link.load(Relaxed));
        self.set_link(newer, 1, older);
        self.set_link(older, 0, newer);
        self.length -= 1;
        slab.is_listed.store(false, Relaxed);
    }
}
