//! The hash table from a key to its node. Reading takes no lock and may run anywhere. A reader
//! may miss a node that is there, which only sends it to the slow path.

use super::node::{Key, Node, Shape};
use super::site::{EntryPoint, SiteId};
use crate::sys::arch::LEAST_PAGE;
use crate::sys::atomic::{AtomicPtr, AtomicUsize};
use crate::sys::{WORD, pages};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FIRST_BITS: u32 = 11;
/// Probing never wraps around: it runs on into these, of which the last stays empty.
const SPARE_SLOTS: usize = 256;

/// Takes the place of a forgotten node, so that probing goes on past it.
static REMOVED: Node = Node {
    key: Key { word: 0, link: 0 },
    function: &EntryPoint(c""),
    number: SiteId::UNKNOWN.0,
    position: 0,
    shape: Shape::List,
    is_mostly_relative: false,
};

/// A [`Table`], or zero.
static CURRENT: AtomicUsize = AtomicUsize::new(0);

/// The address of the slots plus how far to shift a hash: one word, so that both are read at once.
#[derive(Clone, Copy)]
pub struct Table(usize);

type Slot = AtomicPtr<Node>;

impl Table {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        Some(Self(CURRENT.load(Acquire))).filter(|table| table.0 != 0)
    }

    fn new(bits: u32) -> Option<Self> {
        let slots = pages::map_dense(((1 << bits) + SPARE_SLOTS) * WORD)?;
        Some(Self(slots + (usize::BITS - bits) as usize))
    }

    fn bits(self) -> u32 {
        usize::BITS - (self.0 % LEAST_PAGE) as u32
    }

    fn slots(self) -> &'static [Slot] {
        let start = (self.0 & !(LEAST_PAGE - 1)) as *const Slot;
        // SAFETY: `new` mapped this many, for good.
        unsafe { std::slice::from_raw_parts(start, (1 << self.bits()) + SPARE_SLOTS) }
    }

    #[inline(always)]
    fn home(self, key: Key) -> usize {
        let hash = (key.word ^ key.link.rotate_left(36)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash.wrapping_shr(self.0 as u32)
    }

    /// The first node with this key that `accept`s.
    #[inline(always)]
    pub fn find(self, key: Key, accept: impl Fn(&Node) -> bool) -> Option<&'static Node> {
        let mut slot = self.slots().as_ptr().wrapping_add(self.home(key));
        loop {
            // SAFETY: an empty slot comes before the end, and the others point to lasting nodes.
            let node = unsafe { (*slot).load(Acquire).as_ref() }?;
            if node.key == key && accept(node) {
                return Some(node);
            }
            slot = slot.wrapping_add(1);
        }
    }

    fn put(self, node: &'static Node) {
        let candidates = &self.slots()[self.home(node.key)..self.slots().len() - 1];
        if let Some(slot) = candidates.iter().find(|slot| occupant(slot).is_none()) {
            slot.store(ptr::from_ref(node).cast_mut(), Release);
        }
    }
}

fn occupant(slot: &Slot) -> Option<&'static Node> {
    // SAFETY: a slot is null or points to a lasting node.
    unsafe { slot.load(Relaxed).as_ref() }.filter(|&node| !ptr::eq(node, &REMOVED))
}

/// The right to change the table. There is one, behind the depot's lock.
pub struct Index {
    /// Slots that have been filled, whether or not their nodes were removed since.
    used: usize,
}

impl Index {
    pub const fn new() -> Self {
        Self { used: 0 }
    }

    /// Makes room for one more node, or fails.
    pub fn reserve(&mut self) -> Option<Table> {
        let old = Table::current();
        // It is kept sparse, since a collision costs a look at a node that is seldom in the cache.
        if let Some(table) = old.filter(|table| self.used < 1 << (table.bits() - 2)) {
            return Some(table);
        }
        let nodes = old.into_iter().flat_map(Table::slots).filter_map(occupant);
        let count = nodes.clone().count();
        let new = Table::new((count * 8).next_power_of_two().ilog2().max(FIRST_BITS))?;
        nodes.for_each(|node| new.put(node));
        self.used = count;
        Self::replace(new.0);
        Some(new)
    }

    /// Call [`Self::reserve`] first.
    pub fn insert(&mut self, table: Table, node: &'static Node) {
        table.put(node);
        self.used += 1;
    }

    pub fn remove(&mut self, node: &Node) {
        let onwards = Table::current().map(|table| &table.slots()[table.home(node.key)..]);
        let mut slots = onwards
            .into_iter()
            .flatten()
            .take_while(|slot| !slot.load(Relaxed).is_null());
        if let Some(slot) = slots.find(|slot| ptr::eq(slot.load(Relaxed), node)) {
            slot.store(ptr::from_ref(&REMOVED).cast_mut(), Release);
        }
    }

    pub fn clear(&mut self) {
        Self::replace(0);
    }

    fn replace(table: usize) {
        let old = Table::current();
        CURRENT.store(table, Release);
        if let Some(slots) = old.map(|old| old.slots().as_ptr_range()) {
            let slots = pages::inside(slots.start as usize..slots.end as usize);
            // SAFETY: a reader that is still in the old table finds it empty, and misses.
            unsafe { pages::advise(slots, libc::MADV_DONTNEED) };
        }
    }
}
