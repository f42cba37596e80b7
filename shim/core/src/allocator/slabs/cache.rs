//! One thread's free slots. May run inside malloc.
//!
//! Each class has two arrays. Blocks are served from one, and freed into the other. When the first
//! runs out they change places, so a freed slot waits a while before it is reused, and is still in the
//! processor's cache when it is.

use super::class::{self, Class, MAX_BATCH};
use super::slab::Slot;
use super::{arena, region, youth};
use crate::sys::arch::prefetch;
use crate::sys::lock;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const ENTRY: usize = size_of::<Slot>();

/// Addresses in the two arrays. Only the owner writes them; `mallinfo` reads them from any thread.
#[repr(C)]
struct Bin {
    next_ready: AtomicUsize,
    ready_end: AtomicUsize,
    next_freed: AtomicUsize,
    freed_limit: AtomicUsize,
}

/// All zeroes are a valid, empty cache.
#[repr(C, align(64))]
pub struct Cache {
    bins: [Bin; class::COUNT],
    arrays: [[UnsafeCell<[MaybeUninit<Slot>; MAX_BATCH]>; 2]; class::COUNT],
    /// Its arena's number plus one, or zero before it has one.
    arena: AtomicUsize,
}

/// # Safety
/// The span must be entries of one array that have been written.
unsafe fn entries<'a>(start: usize, end: usize) -> &'a [Slot] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start as *const Slot, (end - start) / ENTRY) }
}

impl Cache {
    #[inline(always)]
    fn bin(&self, class: Class) -> &Bin {
        // SAFETY: every class has an index below the count.
        unsafe { self.bins.get_unchecked(class.index) }
    }

    /// `None` if [`Self::take_slowly`] is needed.
    #[inline(always)]
    pub fn take(&self, class: Class) -> Option<Slot> {
        let bin = self.bin(class);
        let next = bin.next_ready.load(Relaxed);
        (next != bin.ready_end.load(Relaxed)).then(|| {
            bin.next_ready.store(next + ENTRY, Relaxed);
            // SAFETY: the entries before the end have been written. The word after the last is in
            // the cache too, and any address may be prefetched.
            unsafe {
                prefetch(region::start().wrapping_add(*((next + ENTRY) as *const usize)));
                (next as *const Slot).read()
            }
        })
    }

    /// Returns false if [`Self::put_slowly`] is needed.
    #[inline(always)]
    pub fn put(&self, slot: Slot, class: Class) -> bool {
        let bin = self.bin(class);
        let next = bin.next_freed.load(Relaxed);
        let has_room = next != bin.freed_limit.load(Relaxed);
        if has_room {
            // SAFETY: the array has room before its limit.
            unsafe { (next as *mut Slot).write(slot) };
            bin.next_freed.store(next + ENTRY, Relaxed);
        }
        has_room
    }

    /// Where the array of ready slots starts, and that of freed ones.
    fn starts(&self, class: Class) -> [usize; 2] {
        let [first, second] = self.arrays[class.index]
            .each_ref()
            .map(|it| it.get() as usize);
        match self.bin(class).freed_limit.load(Relaxed) {
            0 => {
                self.free_into(class, second);
                [first, second]
            }
            limit if limit > second => [first, second],
            _ => [second, first],
        }
    }

    fn free_into(&self, class: Class, array: usize) {
        let bin = self.bin(class);
        bin.next_freed.store(array, Relaxed);
        bin.freed_limit
            .store(array + class.batch() * ENTRY, Relaxed);
    }

    fn arena(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        if self.arena.load(Relaxed) == 0 {
            self.arena
                .store(NEXT.fetch_add(1, Relaxed) % arena::COUNT + 1, Relaxed);
        }
        self.arena.load(Relaxed) - 1
    }

    /// `None` if the heap is full, or no lock may be taken.
    #[inline(never)]
    pub fn take_slowly(&self, class: Class) -> Option<Slot> {
        let (bin, [ready, freed]) = (self.bin(class), self.starts(class));
        let freed_end = bin.next_freed.load(Relaxed);
        let (start, mut end);
        if youth::is_over() && (freed_end - freed) / ENTRY >= class.batch() / 2 {
            self.free_into(class, ready);
            (start, end) = (freed, freed_end);
        } else {
            lock::may_lock().then_some(())?;
            (start, end) = (ready, ready);
            arena::take(self.arena(), class, |slot| {
                // SAFETY: the array is used up, and has room for a batch.
                unsafe { (end as *mut Slot).write(slot) };
                end += ENTRY;
            });
        }
        bin.next_ready.store(start, Relaxed);
        bin.ready_end.store(end, Relaxed);
        self.take(class)
    }

    /// Where no lock may be taken, the slot is never used again.
    #[inline(never)]
    pub fn put_slowly(&self, slot: Slot, class: Class) {
        let [_, freed] = self.starts(class);
        if !self.put(slot, class) && lock::may_lock() {
            // SAFETY: the array is full.
            arena::give_back(
                unsafe { entries(freed, freed + class.batch() * ENTRY) },
                class,
            );
            self.free_into(class, freed);
            self.put(slot, class);
        }
    }

    fn used_classes(&self) -> impl Iterator<Item = Class> {
        Class::all().filter(|&class| self.bin(class).freed_limit.load(Relaxed) != 0)
    }

    /// Returns every slot to its arena. Only for the owner.
    pub(super) fn empty(&self) {
        for class in self.used_classes().filter(|_| lock::may_lock()) {
            let (bin, [_, freed]) = (self.bin(class), self.starts(class));
            let ready_end = bin.ready_end.load(Relaxed);
            let ready = bin.next_ready.swap(ready_end, Relaxed)..ready_end;
            for part in [ready, freed..bin.next_freed.swap(freed, Relaxed)] {
                if !part.is_empty() {
                    // SAFETY: these are the entries that were in use.
                    arena::give_back(unsafe { entries(part.start, part.end) }, class);
                }
            }
        }
    }

    /// Of the slots here. It may be a little off while the owner is allocating.
    pub fn bytes(&self) -> usize {
        let bytes = self.used_classes().map(|class| {
            let (bin, full) = (self.bin(class), class.batch() * ENTRY);
            let gap = |from: &AtomicUsize, to: &AtomicUsize| {
                to.load(Relaxed).wrapping_sub(from.load(Relaxed)).min(full)
            };
            let used = gap(&bin.next_ready, &bin.ready_end) + full
                - gap(&bin.next_freed, &bin.freed_limit);
            used / ENTRY * class.size
        });
        bytes.sum()
    }
}
