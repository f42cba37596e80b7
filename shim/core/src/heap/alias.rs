//! Second ids for sites. A table entry has no spare bit, so a block is flagged by giving it an
//! alias of its site. The flag then ends with the block, and the hot path need not know of it.
//! May run anywhere.

use crate::sys::atomic::AtomicU32;
use crate::unwind::SiteId;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const COUNT: usize = ((1 << SiteId::BITS) - SiteId::LIMIT) as usize;

/// A hash table whose positions are the aliases. Each slot is zero, or a site's id plus one.
static SITES: [AtomicU32; COUNT] = [const { AtomicU32::new(0) }; COUNT];

/// `None` once there is no room for another.
pub fn of(site: SiteId) -> Option<u32> {
    const PROBES: usize = 256;
    let (wanted, home) = (site.0 + 1, site.0.wrapping_mul(0x9e37_79b9) as usize >> 8);
    let takes = |&position: &usize| {
        let found = SITES[position].compare_exchange(0, wanted, AcqRel, Acquire);
        found.is_ok() || found == Err(wanted)
    };
    let position = (home..home + PROBES).map(|probe| probe % COUNT).find(takes);
    Some(SiteId::LIMIT + position? as u32)
}

#[inline(always)]
pub fn is_alias(number: u32) -> bool {
    number >= SiteId::LIMIT
}

/// The site that a table entry's number stands for.
#[inline(always)]
pub fn resolve(number: u32) -> SiteId {
    #[cold]
    fn look_up(alias: u32) -> u32 {
        let slot = &SITES[(alias - SiteId::LIMIT) as usize % COUNT];
        slot.load(Acquire).saturating_sub(1)
    }
    SiteId::of_stack(if is_alias(number) {
        look_up(number)
    } else {
        number
    })
}
