//! Holds freed blocks back from reuse, so that a dangling pointer does not come to point at a
//! new block and hide its leak. Each thread has its own. May run inside malloc.
//!
//! Reuse hides only a few blocks of a leak that repeats, and a long queue costs time in cache
//! misses. So a thread starts with a long queue, and once it has proved busy keeps only its last
//! few small blocks of each size.

use super::allocator;
use super::bins::{Bins, SMALL};
use crate::sys::{kernel, pages};
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub const DEFAULT_BYTES: usize = 256 << 10;
/// A block counts for at least this much, which bounds the queue's length.
const LEAST_CHARGE: usize = 64;
/// How many blocks with mappings of their own a thread holds back, as addresses without memory.
const EMPTIED_MAPPINGS: u8 = 16;

/// A held block, which is zero once released, and what it counts for.
pub type Slot = [AtomicUsize; 2];

pub fn slots_for(bytes: usize) -> usize {
    (bytes / LEAST_CHARGE).min(1 << 22)
}

#[derive(Default)]
struct Queue {
    oldest: usize,
    length: usize,
    bytes: usize,
    emptied_mappings: u8,
}

#[repr(C)]
pub struct Quarantine {
    pub bins: &'static Bins,
    /// The queue's size in bytes, while it is in use.
    budget: Cell<Option<usize>>,
    /// Stays borrowed if a signal handler frees a block while the queue is being changed.
    queue: RefCell<Queue>,
    slots: &'static [Slot],
}

fn release_held(slot: &AtomicUsize) {
    if let block @ 1.. = slot.swap(0, Relaxed) {
        // SAFETY: the program freed the block, and only this slot had it since.
        unsafe { allocator::release(block) };
    }
}

impl Quarantine {
    pub fn new(budget: usize, slots: &'static [Slot], bins: &'static Bins) -> Self {
        Self {
            bins,
            budget: Cell::new(Some(budget)),
            queue: RefCell::default(),
            slots,
        }
    }

    pub fn is_long(&self) -> bool {
        self.budget.get().is_some()
    }

    pub fn shorten(&self) {
        self.budget.set(None);
        self.empty();
    }

    /// Frees `block`, now or later.
    ///
    /// # Safety
    /// The program must just have freed it.
    #[inline]
    pub unsafe fn admit(&self, block: usize, size: usize) {
        // SAFETY: the caller's promise; a displaced block was admitted in the same way.
        unsafe {
            match self.budget.get() {
                None if size < SMALL => allocator::release(self.bins.put(block, size)),
                Some(budget) if self.enqueue(block, size, budget).is_some() => {}
                _ => allocator::release(block),
            }
        }
    }

    /// # Safety
    /// As [`Self::admit`].
    unsafe fn enqueue(&self, block: usize, size: usize, budget: usize) -> Option<()> {
        let mut queue = self.queue.try_borrow_mut().ok()?;
        let mut charge = size.max(LEAST_CHARGE);
        // SAFETY: the caller's promise. glibc would unmap the block, so nothing can depend on
        // its content, and the pages inside it do not hold the header.
        unsafe {
            if charge > budget / 2
                && queue.emptied_mappings < EMPTIED_MAPPINGS
                && !self.slots.is_empty()
                && allocator::has_own_mapping(block)
                && size <= 64 << 20
                && kernel::limits(libc::RLIMIT_AS)[0] == usize::MAX
                && pages::advise(pages::inside(block..block + size), libc::MADV_DONTNEED)
            {
                queue.emptied_mappings += 1;
                charge = budget / 8;
            }
        }
        (charge <= budget).then_some(())?;
        while queue.bytes + charge > budget || queue.length == self.slots.len() {
            self.release_oldest(&mut queue);
        }
        let [held, held_charge] = &self.slots[self.wrap(queue.oldest + queue.length)];
        held.store(block, Relaxed);
        held_charge.store(charge, Relaxed);
        queue.length += 1;
        queue.bytes += charge;
        Some(())
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.slots.len()).unwrap_or(index)
    }

    fn release_oldest(&self, queue: &mut Queue) {
        let [block, charge] = &self.slots[queue.oldest];
        queue.oldest = self.wrap(queue.oldest + 1);
        queue.length -= 1;
        queue.bytes -= charge.load(Relaxed);
        release_held(block);
    }

    /// Returns whether the queue held anything.
    pub fn empty(&self) -> bool {
        let Ok(mut queue) = self.queue.try_borrow_mut() else {
            return false;
        };
        let held_any = queue.length > 0;
        while queue.length > 0 {
            self.release_oldest(&mut queue);
        }
        held_any
    }

    /// For a check: the blocks in the queue.
    pub fn queued(&self) -> impl Iterator<Item = usize> {
        // A slot that has been used keeps its charge, and they are used in order.
        let used = self
            .slots
            .iter()
            .take_while(|[_, charge]| charge.load(Relaxed) != 0);
        used.map(|[held, _]| held.load(Relaxed))
            .filter(|&block| block != 0)
    }

    /// Frees `block` now, if it is here. Any thread may call this.
    pub fn expel(&self, block: usize) {
        let queued = self.slots.iter().map(|[held, _]| held);
        let mut all = self.bins.slots().iter().chain(queued);
        if let Some(slot) = all.find(|slot| slot.load(Relaxed) == block) {
            release_held(slot);
        }
    }
}
