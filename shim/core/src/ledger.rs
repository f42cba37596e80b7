//! The record of one runtime's resources: anything but host blocks that a program must give back,
//! such as device buffers and handles. Never runs inside malloc; a check reads it frozen.
//!
//! It counts references, remembers what was freed or taken back, and tells the watchers. What a
//! resource is, and which call makes or releases it, is for the runtime to know.

use crate::events::usage;
use crate::events::watchers::{self, Allocation, Call, Space};
use crate::sys::lock::{Lock, RawLock};
use crate::unwind::SiteId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// How many freed resources are remembered, to explain a second free.
const HISTORY: usize = 1 << 14;

/// What a runtime keeps about one resource.
pub trait Tracked: Copy + Send {
    /// No two live resources have the same.
    type Key: Copy + Eq + Hash + Send;

    fn key(&self) -> Self::Key;

    /// The resource as watchers and reports see it.
    fn allocation(&self) -> Allocation;

    fn counts(&mut self) -> &mut Counts;

    /// Whether asking for it again gives the same key, with one more release to make.
    fn is_counted(&self) -> bool;

    /// Whether its key may be given out again without a release in between.
    fn may_be_replaced(&self) -> bool;
}

/// What keeps a resource alive. It is gone when both are zero.
#[derive(Clone, Copy)]
pub struct Counts {
    /// How many releases the program owes.
    pub references: u32,
    /// How many other resources use it, as mappings use physical memory.
    pub dependents: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub allocs: u64,
    pub bytes_allocated: u64,
}

/// A resource that the runtime took back without being asked, so the program has leaked it.
#[derive(Clone)]
pub struct Reclaimed<T> {
    pub block: T,
    pub at: Option<SiteId>,
    /// What looked like pointers in it, if the host could read it.
    pub pointers: Vec<usize>,
}

/// What a second free needs to know of the first.
#[derive(Clone, Copy)]
pub struct Freed {
    pub allocation: Allocation,
    pub freed_at: SiteId,
}

pub struct Records<T: Tracked> {
    pub live: FxHashMap<T::Key, T>,
    /// The latest last.
    pub reclaimed: Vec<Reclaimed<T>>,
    /// The latest last.
    pub freed: VecDeque<Freed>,
    /// By space.
    pub totals: [Totals; Space::ALL.len()],
}

/// A reference that the program is about to give up. It is off the ledger before the runtime hears
/// of the release, since afterwards the key may already be another thread's.
pub struct Taken<T> {
    /// As it was before.
    pub block: T,
    fate: Fate,
}

/// A whole word, so that an `Option` has its tag here, and need not copy the block in pieces.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(usize)]
enum Fate {
    Kept,
    Gone,
}

enum Insertion {
    New,
    /// The resource that had the same key must be gone.
    Replaced(Allocation),
    OneMoreReference,
}

impl<T: Tracked> Records<T> {
    pub fn blocks(&self) -> impl Iterator<Item = T> {
        self.live.values().copied()
    }

    #[inline(always)]
    fn insert(&mut self, block: &T) -> Insertion {
        let insertion = match self.live.entry(block.key()) {
            Entry::Occupied(mut known) if block.is_counted() && known.get().is_counted() => {
                known.get_mut().counts().references += 1;
                return Insertion::OneMoreReference;
            }
            Entry::Occupied(mut known) => {
                let old = known.insert(*block);
                if !old.may_be_replaced() {
                    self.reclaimed.push(Reclaimed {
                        block: old,
                        at: None,
                        pointers: Vec::new(),
                    });
                }
                Insertion::Replaced(old.allocation())
            }
            Entry::Vacant(place) => {
                place.insert(*block);
                Insertion::New
            }
        };
        let new = block.allocation();
        let totals = &mut self.totals[new.space as usize];
        totals.allocs += 1;
        totals.bytes_allocated = totals.bytes_allocated.saturating_add(new.size as u64);
        insertion
    }

    /// Lowers a resource's counts, and removes it if nothing keeps it then.
    #[inline(always)]
    fn count_down(&mut self, key: T::Key, at: SiteId, by: Counts) -> Option<Taken<T>> {
        let Entry::Occupied(mut known) = self.live.entry(key) else {
            return None;
        };
        let block = *known.get();
        let counts = known.get_mut().counts();
        counts.references = counts.references.saturating_sub(by.references);
        counts.dependents = counts.dependents.saturating_sub(by.dependents);
        if counts.references != 0 || counts.dependents != 0 {
            return Some(Taken {
                block,
                fate: Fate::Kept,
            });
        }
        known.remove();
        if block.allocation().space.has_bytes() {
            self.remember(&block, at);
        }
        Some(Taken {
            block,
            fate: Fate::Gone,
        })
    }

    #[inline(always)]
    pub fn remember(&mut self, block: &T, freed_at: SiteId) {
        if self.freed.len() == HISTORY {
            self.freed.pop_front();
        }
        let allocation = block.allocation();
        self.freed.push_back(Freed {
            allocation,
            freed_at,
        });
    }
}

pub struct Ledger<T: Tracked> {
    records: Lock<Option<Records<T>>>,
    is_in_use: AtomicBool,
}

impl<T: Tracked> Ledger<T> {
    pub const fn new() -> Self {
        Self {
            records: Lock::new(None),
            is_in_use: AtomicBool::new(false),
        }
    }

    pub fn lock(&self) -> &RawLock {
        self.records.raw()
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    /// The program has started the runtime, so the report has a section for it.
    pub fn open(&self) {
        self.with(|_| {});
    }

    /// `action` runs under the lock, so it must call neither the runtime nor a watcher.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut Records<T>) -> R) -> R {
        action(
            self.records
                .lock()
                .get_or_insert_with(|| self.first_records()),
        )
    }

    #[cold]
    fn first_records(&self) -> Records<T> {
        self.is_in_use.store(true, Relaxed);
        Records {
            live: FxHashMap::default(),
            reclaimed: Vec::new(),
            freed: VecDeque::new(),
            totals: Default::default(),
        }
    }

    pub fn find(&self, key: T::Key) -> Option<T> {
        self.with(|records| records.live.get(&key).copied())
    }

    #[inline(always)]
    pub fn add(&self, block: T) {
        match self.with(|records| records.insert(&block)) {
            Insertion::OneMoreReference => return,
            Insertion::Replaced(old) => announce_release(&old, None),
            Insertion::New => {}
        }
        announce_allocation(&block.allocation());
    }

    /// The call at `at` gives up one of the program's references.
    #[inline(always)]
    pub fn take(&self, key: T::Key, at: SiteId, call: Option<Call>) -> Option<Taken<T>> {
        self.take_several(key, 1, at, call)
    }

    #[inline(always)]
    pub fn take_several(
        &self,
        key: T::Key,
        references: u32,
        at: SiteId,
        call: Option<Call>,
    ) -> Option<Taken<T>> {
        self.count_down(
            key,
            Counts {
                references,
                dependents: 0,
            },
            at,
            call,
        )
    }

    /// One of the resources that use this one is gone.
    pub fn drop_dependent(&self, key: T::Key, at: SiteId) {
        self.count_down(
            key,
            Counts {
                references: 0,
                dependents: 1,
            },
            at,
            None,
        );
    }

    #[inline(always)]
    fn count_down(
        &self,
        key: T::Key,
        by: Counts,
        at: SiteId,
        call: Option<Call>,
    ) -> Option<Taken<T>> {
        let taken = self.with(|records| records.count_down(key, at, by));
        if let Some(gone) = taken.as_ref().filter(|taken| taken.fate == Fate::Gone) {
            announce_release(&gone.block.allocation(), call);
        }
        taken
    }

    /// The runtime has refused the release.
    pub fn put_back(&self, taken: Option<Taken<T>>) {
        let Some(Taken { block, fate }) = taken else {
            return;
        };
        self.with(|records| records.live.insert(block.key(), block));
        if fate == Fate::Gone {
            announce_allocation(&block.allocation());
        }
    }

    /// The call at `at` has made the runtime take back all that `is_taken` accepts. `pointers` gives
    /// what each held. Returns them.
    pub fn reclaim(
        &self,
        is_taken: impl Fn(&T) -> bool,
        at: SiteId,
        mut pointers: impl FnMut(&T) -> Vec<usize>,
    ) -> Vec<T> {
        let taken = self.with(|records| {
            let taken = records.live.extract_if(|_, block| is_taken(block));
            let taken: Vec<T> = taken.map(|(_, block)| block).collect();
            records
                .reclaimed
                .extend(taken.iter().map(|&block| Reclaimed {
                    block,
                    at: Some(at),
                    pointers: pointers(&block),
                }));
            taken
        });
        for block in &taken {
            announce_release(&block.allocation(), None);
        }
        taken
    }

    /// For a forked child, which gets none of its parent's resources. The parent reports those.
    pub fn abandon(&self) {
        if self.is_in_use.swap(false, Relaxed) {
            self.records.abandon(None);
            for space in Space::ALL.into_iter().filter(|&space| space != Space::Host) {
                usage::of(space).restart_at(0);
            }
        }
    }

    /// For a check. `None` if it could not freeze the ledger, or nothing was ever recorded.
    pub fn read_frozen<R>(&self, read: impl FnOnce(&Records<T>) -> R) -> Option<R> {
        self.records.frozen()?.as_ref().map(read)
    }
}

#[inline]
pub fn announce_allocation(new: &Allocation) {
    usage::of(new.space).add(new.size as isize);
    watchers::each(|watcher| watcher.allocated(new));
}

#[inline]
pub fn announce_release(old: &Allocation, call: Option<Call>) {
    usage::of(old.space).add((old.size as isize).wrapping_neg());
    watchers::each(|watcher| watcher.releasing(old, call));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    #[derive(Clone, Copy)]
    struct Buffer {
        number: usize,
        counts: Counts,
    }

    fn buffer(number: usize) -> Buffer {
        Buffer {
            number,
            counts: Counts {
                references: 1,
                dependents: 0,
            },
        }
    }

    impl Tracked for Buffer {
        type Key = usize;

        fn key(&self) -> usize {
            self.number
        }
        fn allocation(&self) -> Allocation {
            Allocation {
                space: Space::Device,
                address: self.number,
                size: 10,
                site: SiteId::of_stack(1),
            }
        }
        fn counts(&mut self) -> &mut Counts {
            &mut self.counts
        }
        fn is_counted(&self) -> bool {
            self.number.is_multiple_of(2)
        }
        fn may_be_replaced(&self) -> bool {
            false
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_resource_is_live_freed_or_reclaimed(calls in vec((0..4, 0..4_usize), 0..60)) {
            let (ledger, at) = (Ledger::new(), SiteId::of_stack(2));
            let (mut references, mut freed, mut reclaimed) = (BTreeMap::new(), 0, 0);
            for (call, number) in calls {
                let count: &mut u32 = references.entry(number).or_default();
                match call {
                    0 | 1 => {
                        ledger.add(buffer(number));
                        match *count > 0 && !buffer(number).is_counted() {
                            true => reclaimed += 1,
                            false => *count += 1,
                        }
                    }
                    2 => {
                        prop_assert_eq!(ledger.take(number, at, None).is_some(), *count > 0);
                        freed += usize::from(*count == 1);
                        *count = count.saturating_sub(1);
                    }
                    _ => reclaimed += ledger.reclaim(|old| old.number == number, at, |_| Vec::new()).len(),
                }
                *count *= u32::from(call != 3);
                let found = ledger.find(number).map_or(0, |found| found.counts.references);
                prop_assert_eq!(found, *count);
            }
            let live = references.values().filter(|&&count| count > 0).count();
            let found = ledger.with(|all| [all.freed.len(), all.reclaimed.len(), all.totals[1].allocs as usize]);
            prop_assert_eq!(found, [freed, reclaimed, live + freed + reclaimed]);
        }
    }

    #[test]
    fn a_resource_lasts_until_its_dependents_are_gone() {
        let ledger = Ledger::new();
        ledger.add(Buffer {
            number: 1,
            counts: Counts {
                references: 1,
                dependents: 1,
            },
        });
        ledger.take(1, SiteId::of_stack(2), None);
        assert!(ledger.find(1).is_some());
        ledger.drop_dependent(1, SiteId::of_stack(3));
        assert!(ledger.find(1).is_none());
        assert_eq!(
            ledger.with(|all| all.freed[0].freed_at),
            SiteId::of_stack(3)
        );
    }

    #[test]
    fn a_refused_release_changes_no_count() {
        let ledger = Ledger::new();
        ledger.add(buffer(1));
        ledger.put_back(ledger.take(1, SiteId::of_stack(2), None));
        assert_eq!(ledger.find(1).unwrap().counts.references, 1);
        assert_eq!(ledger.with(|all| all.totals[1].allocs), 1);
    }
}
