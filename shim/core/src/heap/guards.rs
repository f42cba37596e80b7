//! Finds the writes beside a block, and to a freed one, that glibc would have tripped over. May run
//! inside malloc and in a check.
//!
//! A guard word follows each block's last byte. A slot also ends with one, which is the word before
//! the next block. With the system's allocator there are none, and glibc keeps its own watch.

use super::Block;
use super::freed_by::FreedBy;
use super::slot::Place;
use crate::allocator::slabs::GUARD;
use crate::allocator::{self, ALLOCATOR};
use crate::events::Error;
use crate::sys::WORD;
use crate::unwind::SiteId;
use leakshim_schema::{Damage, Fault};

/// What a forwarded block needs beyond its size.
#[inline(always)]
pub fn padding() -> usize {
    usize::from(allocator::has_slabs()) * WORD
}

/// # Safety
/// The word must be readable.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { (address as *const usize).read_unaligned() }
}

/// # Safety
/// The word must be part of a block's padding or slack.
#[inline(always)]
pub unsafe fn write(address: usize) {
    // SAFETY: the caller's promise.
    unsafe { (address as *mut usize).write_unaligned(GUARD) };
}

/// Guards the end of a forwarded block's `usable` bytes, and returns how many that leaves.
///
/// # Safety
/// The block must be live, and padded.
pub unsafe fn move_to_end(block: &Block, usable: usize) -> usize {
    let room = usable.saturating_sub(WORD).max(block.size);
    // SAFETY: the caller's promise.
    unsafe { write(block.address + room) };
    room
}

impl Place {
    /// The words before the block, after it, and at the end of its slot.
    #[inline(always)]
    fn guards(self) -> [usize; 3] {
        let address = self.slot.address();
        // SAFETY: all lie in the slab, which stays mapped.
        unsafe {
            let ends = [self.usable_size(), self.class.room()];
            [
                read(address - WORD),
                read(address + ends[0]),
                read(address + ends[1]),
            ]
        }
    }

    /// For a live block.
    #[inline(always)]
    pub fn is_intact(self) -> bool {
        let [before, after, last] = self.guards();
        (before ^ GUARD) | (after ^ GUARD) | (last ^ GUARD) == 0
    }

    /// Whether the damage to the guard at the end of its slot is this block's doing.
    fn has_overrun(self) -> bool {
        let [_, after, last] = self.guards();
        // An underrun of the next block changes the guard's last bytes first.
        let is_from_next = self.usable_size() + WORD > self.class.room()
            && last as u8 == GUARD as u8
            && after as u8 == GUARD as u8;
        let next = Self::at(self.slot.address() + self.class.room() + WORD);
        let is_next_live = next.is_some_and(|next| next.record.is_live());
        self.record.is_live()
            && if is_next_live {
                after != GUARD && !is_from_next
            } else {
                after != GUARD || last != GUARD
            }
    }

    /// What is wrong with a live block. `site` is the call that brought it to light. It uses the
    /// private heap.
    pub fn damage(self, site: Option<SiteId>) -> Option<Error> {
        let ([before, after, last], block) = (self.guards(), self.block());
        let fault = if self.has_overrun() {
            let (offset, word) = match after != GUARD {
                true => (self.usable_size(), after),
                false => (self.class.room(), last),
            };
            Fault::HeapOverrun(changes(word, offset as i64))
        } else {
            let previous = Self::around(block.address - WORD);
            (before != GUARD && !previous.is_some_and(Self::has_overrun)).then_some(())?;
            Fault::HeapUnderrun(changes(before, -(WORD as i64)))
        };
        Some(error(fault, &block, site))
    }

    /// Mends what [`Self::damage`] has reported, so that it is reported once.
    ///
    /// # Safety
    /// The program must be giving up the block.
    pub unsafe fn mend(self, fault: &Fault) {
        let address = self.slot.address();
        // SAFETY: both words are guards.
        unsafe {
            match fault {
                Fault::HeapUnderrun(_) => write(address - WORD),
                _ => write(address + self.class.room()),
            }
        }
    }

    /// What is wrong with a free slot. It uses the private heap.
    pub fn damage_after_free(self, site: Option<SiteId>) -> Option<Error> {
        let address = self.slot.address();
        // SAFETY: both lie in the slab.
        let [before, first] = unsafe { [read(address - WORD), read(address)] };
        // An overrun of the block before is reported as that.
        let is_written = self.record.was_used() && self.slot.note().is_none() && before == GUARD;
        is_written.then(|| {
            let damage = Damage {
                offset: 0,
                length: WORD as u64,
                found: first.to_ne_bytes().into(),
            };
            error(Fault::HeapWriteAfterFree(damage), &self.block(), site)
        })
    }

    pub fn freed_by(self) -> Option<FreedBy> {
        self.slot.note().map(FreedBy)
    }
}

/// What is wrong with a forwarded block. `read` gives the word at any address near its end.
///
/// # Safety
/// The block must be live, and padded.
#[inline(always)]
pub unsafe fn damage(
    block: &Block,
    read: impl Fn(usize) -> Option<usize>,
) -> Option<impl FnOnce(Option<SiteId>) -> Error> {
    let after = read(block.address + block.size).filter(|&word| word != GUARD)?;
    if allocator::slack_is_used() {
        // SAFETY: the caller's promise.
        let usable = unsafe { ALLOCATOR.usable_size(block.address, block.size + WORD) };
        read(block.address + usable - WORD).filter(|&word| word != GUARD)?;
    }
    Some(move |site| {
        error(
            Fault::HeapOverrun(changes(after, block.size as i64)),
            block,
            site,
        )
    })
}

/// For [`damage`], where the program itself is freeing the block.
///
/// # Safety
/// The address must lie in a live block's chunk.
#[inline(always)]
pub unsafe fn read_directly(address: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    Some(unsafe { read(address) })
}

/// `word` was a guard, at this offset from its block.
fn changes(word: usize, offset: i64) -> Damage {
    let changed = word ^ GUARD;
    let (first, end) = (
        changed.trailing_zeros() / 8,
        usize::BITS / 8 - changed.leading_zeros() / 8,
    );
    Damage {
        offset: offset + i64::from(first),
        length: u64::from(end.saturating_sub(first)),
        found: word.to_le_bytes()[first.min(end) as usize..end as usize].into(),
    }
}

/// What a check finds has no call of its own, and so stands under the block's stack.
fn error(fault: Fault, block: &Block, site: Option<SiteId>) -> Error {
    let offset = fault.damage().map_or(0, |damage| damage.offset);
    Error {
        address: block.address.wrapping_add_signed(offset as isize),
        size: block.size,
        allocated_at: Some(block.site),
        ..Error::new(fault, site.unwrap_or(block.site))
    }
}
