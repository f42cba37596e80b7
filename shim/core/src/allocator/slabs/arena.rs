//! The slabs that are in use. May run inside malloc, after `lock::may_lock`.
//!
//! Each thread takes its slots from one arena, so that threads seldom share a lock or a cache line. A
//! slot goes back to the arena that it came from, whichever thread freed it.

use super::class::{self, Class};
use super::slab::{List, Slab, Slot};
use super::{pool, youth};
use crate::sys::lock::{self, Lock, RawLock};
use std::sync::atomic::Ordering::Relaxed;

pub(super) const COUNT: usize = 16;

#[derive(Clone, Copy)]
struct Slabs {
    /// The one that still has slots to carve.
    newest: Option<&'static Slab>,
    /// Those with enough free slots to be worth searching.
    roomy: List,
    has_filled_one: bool,
}

#[repr(align(64))]
struct Arena {
    classes: [Slabs; class::COUNT],
    bytes_handed_out: usize,
}

static ARENAS: [Lock<Arena>; COUNT] = [const {
    Lock::new(Arena {
        classes: [Slabs {
            newest: None,
            roomy: List::EMPTY,
            has_filled_one: false,
        }; class::COUNT],
        bytes_handed_out: 0,
    })
}; COUNT];

/// Outermost first. No thread holds two arenas at once.
pub fn locks() -> impl Iterator<Item = &'static RawLock> {
    ARENAS.iter().map(Lock::raw).chain([pool::lock()])
}

/// Of the slots that have blocks, or are in a thread's cache.
pub fn bytes_handed_out() -> usize {
    let arenas = ARENAS.iter().filter(|_| lock::may_lock());
    arenas.map(|arena| arena.lock().bytes_handed_out).sum()
}

/// A search of its records then finds a free slot in every sixteen.
fn is_roomy(slab: &Slab) -> bool {
    slab.pooled.load(Relaxed) as usize > slab.capacity() / 16
}

impl Slabs {
    /// Returns how many it found.
    fn take_pooled(&mut self, wanted: usize, take: &mut impl FnMut(Slot)) -> usize {
        let mut count = 0;
        while let Some(slab) = self.roomy.newest().filter(|_| count < wanted) {
            let (mut index, end) = (slab.cursor.load(Relaxed) as usize, slab.carved());
            let most = wanted.min(count + slab.pooled.load(Relaxed) as usize);
            let before = count;
            while index < end && count < most {
                let slot = slab.slot(index);
                let record = slot.record.load(Relaxed);
                if record & (Slot::LIVE | Slot::POOLED) == Slot::POOLED {
                    slot.record.store(record & !Slot::POOLED, Relaxed);
                    take(slot);
                    count += 1;
                }
                index += 1;
            }
            let left = slab.pooled.load(Relaxed) - (count - before) as u32;
            let is_barren = count == before && slab.cursor.load(Relaxed) == 0;
            slab.pooled.store(left, Relaxed);
            slab.cursor
                .store(if index < end { index as u32 } else { 0 }, Relaxed);
            if left == 0 || is_barren || index == end && !is_roomy(slab) {
                self.roomy.remove(slab);
            }
        }
        count
    }

    fn carve(&mut self, arena: usize, class: Class, take: &mut impl FnMut(Slot)) -> Option<usize> {
        let new = || {
            pool::take(class, self.has_filled_one)
                .inspect(|it| it.arena.store(arena as u8, Relaxed))
        };
        let slab = self.newest.or_else(new)?;
        let before = slab.carved();
        // A class that is seldom used should take few pages.
        let wanted = match self.has_filled_one {
            true => class.batch(),
            false => class.batch().min(before.max(2)),
        };
        slab.carve(wanted, take);
        let is_full = slab.carved() == slab.capacity();
        self.newest = (!is_full).then_some(slab);
        self.has_filled_one |= is_full;
        Some(slab.carved() - before)
    }
}

/// Gives `take` up to a batch of free slots, or none if the heap is full.
pub(super) fn take(number: usize, class: Class, mut take: impl FnMut(Slot)) {
    let arena = &mut *ARENAS[number].lock();
    let slabs = &mut arena.classes[class.index];
    let reused = youth::is_over().then(|| slabs.take_pooled(class.batch(), &mut take));
    let count = reused.filter(|&count| count > 0);
    let count = count.or_else(|| slabs.carve(number, class, &mut take));
    arena.bytes_handed_out += count.unwrap_or(0) * class.size;
}

/// Takes back free slots of one class.
pub(super) fn give_back(slots: &[Slot], class: Class) {
    let (arena_of, mut departed) = (|slot: &Slot| slot.slab().arena.load(Relaxed), 0);
    let mut rest = slots;
    while let Some(number) = rest.first().map(arena_of) {
        let arena = &mut *ARENAS[usize::from(number) % COUNT].lock();
        let (ours, later) =
            rest.split_at(rest.iter().take_while(|it| arena_of(it) == number).count());
        let roomy = &mut arena.classes[class.index].roomy;
        for slot in ours {
            let slab = slot.slab();
            slot.record
                .store(slot.record.load(Relaxed) | Slot::POOLED, Relaxed);
            let pooled = slab.pooled.load(Relaxed) + 1;
            slab.pooled.store(pooled, Relaxed);
            let is_listed = slab.is_listed.load(Relaxed);
            if pooled as usize == slab.capacity() {
                is_listed.then(|| roomy.remove(slab));
                departed += slab.capacity() * class.size;
                pool::give_back(slab);
            } else if !is_listed && is_roomy(slab) {
                roomy.push(slab);
            }
        }
        arena.bytes_handed_out -= ours.len() * class.size;
        rest = later;
    }
    youth::count(slots.len() * class.size, departed);
}

/// For a free slot that is in no cache. Where no lock may be taken, it is never used again.
pub fn give_back_one(address: usize) {
    if let Some((slot, class)) = Slab::slot_at(address).filter(|_| lock::may_lock()) {
        give_back(&[slot], class);
    }
}
