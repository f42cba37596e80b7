//! The return addresses that have been seen twice in one stack. Takes no lock, and may run anywhere.
//!
//! Those that call one another form a *group*, which a folded stack names in place of the frames that
//! it leaves out.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A group's number is below this, and no return address is.
pub const GROUPS: usize = 1 << 12;
const SLOT_BITS: u32 = 13;

/// A hash table with linear probing. A slot is zero, or an address times [`GROUPS`] plus its group.
static SLOTS: [AtomicUsize; 1 << SLOT_BITS] = [const { AtomicUsize::new(0) }; 1 << SLOT_BITS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static GROUP_COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn slots_from(address: usize) -> impl Iterator<Item = &'static AtomicUsize> {
    let home = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOT_BITS);
    (home..).map(|index| &SLOTS[index % SLOTS.len()])
}

/// Zero if the address is not known to recur.
#[inline(always)]
pub fn group_of(address: usize) -> usize {
    let mut slots = slots_from(address).map(|slot| slot.load(Relaxed));
    let found = slots.find(|&slot| slot == 0 || slot / GROUPS == address);
    found.unwrap_or(0) % GROUPS
}

/// Adds the address to `group`, or with zero to a new one. Returns its group, or zero if there is no room.
pub fn add(address: usize, group: usize) -> usize {
    if COUNT.load(Relaxed) >= SLOTS.len() / 2 {
        return 0;
    }
    let group = match group {
        0 => (GROUP_COUNT.fetch_add(1, Relaxed) + 1).min(GROUPS - 1),
        known => known,
    };
    COUNT.fetch_add(1, Relaxed);
    let is_placed = |slot: &AtomicUsize| {
        let earlier = slot.compare_exchange(0, address * GROUPS + group, Relaxed, Relaxed);
        earlier.err().is_none_or(|other| other / GROUPS == address)
    };
    slots_from(address).any(is_placed);
    group_of(address)
}

/// The members of a group.
pub fn members(group: usize) -> impl Iterator<Item = usize> {
    let slots = SLOTS.iter().map(|slot| slot.load(Relaxed));
    slots
        .filter(move |slot| slot % GROUPS == group)
        .map(|slot| slot / GROUPS)
}
