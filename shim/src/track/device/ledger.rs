//! Every live block and handle. Runs in the driver hooks; a check reads it frozen.
//!
//! The map's own locks park in libc and know nothing of `fork`. They are taken only under the
//! shim's lock, so they never wait, and are free whenever a fork or a check has frozen that one.

use super::block::{Block, Key, Place, key};
use super::contexts::Contexts;
use super::graphs::Graphs;
use super::guards::quarantine::Quarantine;
use super::guards::{self, Unchecked};
use super::sparse_arrays::SparseArrays;
use crate::sys::lock::{Lock, RawLock};
use crate::track::usage;
use crate::track::watch::{self, Allocation, Call};
use crate::unwind::StackId;
use dashmap::{DashMap, Entry};
use leakshim_schema::{Resource, Space};
use rustc_hash::FxBuildHasher;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// How many freed blocks are remembered, to explain a second free.
const HISTORY: usize = 1 << 14;
/// The map grows a shard at a time, which keeps the lock from being held for long.
const SHARDS: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub allocs: u64,
    pub bytes_allocated: u64,
}

/// A block that the driver took back without being asked.
#[derive(Clone)]
pub struct Reclaimed {
    pub block: Block,
    pub at: Option<StackId>,
    /// What looked like pointers in it, if the host could read it.
    pub pointers: Vec<usize>,
}

/// What a second free needs to know of the first.
#[derive(Clone, Copy)]
pub struct Freed {
    pub value: usize,
    pub size: usize,
    pub allocated_at: StackId,
    pub freed_at: StackId,
}

pub struct Ledger {
    pub live: DashMap<Key, Block, FxBuildHasher>,
    pub reclaimed: Vec<Reclaimed>,
    /// The latest last.
    pub freed: VecDeque<Freed>,
    pub contexts: Contexts,
    pub graphs: Graphs,
    pub sparse_arrays: SparseArrays,
    /// The pools that the program was shown and need not own, such as the default ones.
    pub shown_pools: BTreeMap<usize, Place>,
    pub quarantine: Quarantine,
    pub unchecked: Unchecked,
    /// By space.
    usage: [Usage; 4],
}

static LEDGER: Lock<Option<Ledger>> = Lock::new(None);
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub fn lock() -> &'static RawLock {
    LEDGER.raw()
}

/// `action` must not call the driver.
#[inline(always)]
pub fn with<T>(action: impl FnOnce(&mut Ledger) -> T) -> T {
    action(LEDGER.lock().get_or_insert_with(Ledger::new))
}

impl Ledger {
    #[cold]
    fn new() -> Self {
        IS_IN_USE.store(true, Relaxed);
        crate::sys::arch::detect_vectors();
        Self {
            live: DashMap::with_hasher_and_shard_amount(FxBuildHasher, SHARDS),
            reclaimed: Vec::new(),
            freed: VecDeque::new(),
            contexts: Contexts::default(),
            graphs: Graphs::default(),
            sparse_arrays: SparseArrays::default(),
            shown_pools: BTreeMap::new(),
            quarantine: Quarantine::default(),
            unchecked: Unchecked::new(),
            usage: Default::default(),
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.live.iter().map(|entry| *entry.value())
    }

    /// Returns the block that had the same value, and so must be gone. `Err` if the block is one
    /// more reference to a known one.
    #[inline(always)]
    fn insert(&mut self, block: &Block) -> Result<Option<Allocation>, ()> {
        let displaced = match self.live.entry(block.key()) {
            Entry::Occupied(mut known) if block.is_counted() && known.get().is_counted() => {
                known.get_mut().references += 1;
                return Err(());
            }
            Entry::Occupied(mut known) => {
                let old = known.insert(*block);
                // A graph's memory keeps its address from one launch to the next.
                if old.resource != Resource::GraphMemory {
                    self.reclaimed.push(Reclaimed {
                        block: old,
                        at: None,
                        pointers: Vec::new(),
                    });
                }
                Some(allocation(&old))
            }
            Entry::Vacant(place) => {
                place.insert(*block);
                None
            }
        };
        let usage = &mut self.usage[block.space() as usize];
        usage.allocs += 1;
        usage.bytes_allocated = usage.bytes_allocated.saturating_add(block.bytes() as u64);
        Ok(displaced)
    }

    /// Changes a block's counts of references and mappings, and removes it if nothing keeps it then.
    #[inline(always)]
    fn loosen(
        &mut self,
        key: Key,
        at: StackId,
        change: impl FnOnce(u32, u32) -> (u32, u32),
    ) -> Option<Taken> {
        let Entry::Occupied(mut known) = self.live.entry(key) else {
            return None;
        };
        let block = *known.get();
        let (references, mappings) = change(block.references, block.mappings);
        if references != 0 || mappings != 0 {
            (known.get_mut().references, known.get_mut().mappings) = (references, mappings);
            let fate = Fate::Kept;
            return Some(Taken { block, fate });
        }
        known.remove();
        if block.space() != Space::Handles {
            self.remember(&block, at);
        }
        let fate = Fate::Gone;
        Some(Taken { block, fate })
    }

    #[inline(always)]
    pub fn remember(&mut self, block: &Block, freed_at: StackId) {
        if self.freed.len() == HISTORY {
            self.freed.pop_front();
        }
        self.freed.push_back(Freed {
            value: block.value,
            size: block.size,
            allocated_at: block.stack,
            freed_at,
        });
    }
}

/// The program has started the driver, so the report has a device section.
pub fn open() {
    with(|_| {});
}

pub fn find(key: Key) -> Option<Block> {
    with(|ledger| ledger.live.get(&key).map(|block| *block))
}

/// Ignores all that `value` points to or into. Returns whether there was anything.
pub fn ignore(value: usize) -> bool {
    with(|ledger| {
        let ignore = |block: &mut Block| block.is_ignored = true;
        if let Some(mut block) = ledger.live.get_mut(&key(Resource::Plain, value)) {
            ignore(&mut block);
            return true;
        }
        let around = ledger.live.iter_mut();
        let around = around.filter(|block| block.span().contains(&value));
        around.map(|mut block| ignore(&mut block)).count() > 0
    })
}

#[inline(always)]
pub fn add(block: Block) {
    if let Ok(displaced) = with(|ledger| ledger.insert(&block)) {
        displaced.iter().for_each(|old| announce_release(old, None));
        announce_start(&block);
    }
}

pub fn allocation(block: &Block) -> Allocation {
    Allocation {
        space: block.space(),
        address: block.value,
        size: block.bytes(),
        stack: block.stack,
    }
}

#[inline]
fn announce_start(block: &Block) {
    usage::of(block.space()).add(block.bytes() as isize);
    watch::each(|watcher| watcher.allocated(&allocation(block)));
}

pub(super) fn announce_end(block: &Block) {
    announce_release(&allocation(block), None);
}

#[inline]
fn announce_release(old: &Allocation, call: Option<Call>) {
    usage::of(old.space).add((old.size as isize).wrapping_neg());
    watch::each(|watcher| watcher.releasing(old, call));
}

/// A reference that the program is about to give up. It is off the ledger before the driver hears
/// of it, since afterwards the value may already be another thread's.
pub struct Taken {
    /// As it was before.
    pub block: Block,
    fate: Fate,
}

/// A whole word, so that an `Option` has its tag here, and need not copy the block in pieces.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(usize)]
enum Fate {
    Kept,
    Gone,
}

#[inline(always)]
pub fn take(key: Key, at: StackId, call: Option<Call>) -> Option<Taken> {
    take_several(key, 1, at, call)
}

#[inline(always)]
pub fn take_several(key: Key, count: u32, at: StackId, call: Option<Call>) -> Option<Taken> {
    let release = |references: u32, mappings| (references.saturating_sub(count), mappings);
    let taken = with(|ledger| ledger.loosen(key, at, release));
    if let Some(gone) = taken.as_ref().filter(|taken| taken.fate == Fate::Gone) {
        announce_release(&allocation(&gone.block), call);
    }
    taken
}

impl Taken {
    /// The driver has refused.
    pub fn put_back(self) {
        with(|ledger| ledger.live.insert(self.block.key(), self.block));
        if self.fate == Fate::Gone {
            announce_start(&self.block);
        }
    }
}

/// Physical memory or a multicast object now has one more mapping.
pub fn map(mapping: Block) {
    let device = with(|ledger| {
        let mut physical = ledger
            .live
            .get_mut(&key(Resource::Physical, mapping.backing))?;
        physical.mappings += 1;
        // The size of imported memory shows only here.
        let is_unsized = physical.resource == Resource::Physical && physical.size == 0;
        let unknown = if is_unsized { mapping.size } else { 0 };
        let before = *physical;
        physical.size += unknown;
        ledger.usage[Space::Device as usize].bytes_allocated += unknown as u64;
        Some((before, *physical))
    });
    let mut mapping = mapping;
    if let Some((before, after)) = device {
        mapping.place = after.place;
        if before.size != after.size {
            announce_end(&before);
            announce_start(&after);
        }
    }
    add(mapping);
}

/// The mappings that lie end to end in this range are gone.
pub fn unmap(mut address: usize, size: usize, at: StackId) {
    let end = address.saturating_add(size);
    while address < end
        && let Some(mapping) = take(key(Resource::Mapping, address), at, None)
    {
        address += mapping.block.size.max(1);
        drop_mapping(mapping.block.backing, at);
    }
}

/// The physical memory with this handle has one mapping less.
pub fn drop_mapping(handle: usize, at: StackId) {
    let unmap = |references, mappings: u32| (references, mappings.saturating_sub(1));
    let physical = with(|ledger| ledger.loosen(key(Resource::Physical, handle), at, unmap));
    if let Some(physical) = physical.filter(|taken| taken.fate == Fate::Gone) {
        announce_end(&physical.block);
    }
}

/// In a forked child, where the driver refuses every call. The parent reports its own.
pub fn clear() {
    if IS_IN_USE.swap(false, Relaxed) {
        std::mem::forget(LEDGER.lock().take());
        for space in [Space::Device, Space::Pinned] {
            usage::of(space).restart_at(0);
        }
    }
}

pub struct Snapshot {
    pub live: Vec<Block>,
    /// The latest last.
    pub reclaimed: Vec<Reclaimed>,
    /// Each array, with the handle of physical memory that is mapped into it.
    pub array_backings: Vec<(usize, usize)>,
    pub usage: [Usage; 4],
    pub unchecked: Unchecked,
}

pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// For a check. `None` if it could not freeze the ledger, or there is none.
pub fn snapshot() -> Option<Snapshot> {
    LEDGER.frozen()?.as_ref().map(|ledger| Snapshot {
        live: ledger.blocks().collect(),
        reclaimed: ledger.reclaimed.clone(),
        array_backings: ledger.sparse_arrays.backings(),
        usage: ledger.usage,
        unchecked: guards::unchecked(ledger),
    })
}
