//! Remembers, for each live block, the last freed block that pointed to it. Runs inside malloc, and
//! takes no lock.
//!
//! Each block that is freed is read, and a note is left beside every live block that it points to.
//! For example, freeing a struct leaves a note beside the buffer in one of its fields. If that buffer
//! is freed too, the note is never read. If it turns out to be lost, the note names the free that lost it.

use crate::events::watchers::{self, Allocation, Call, Space, Watcher};
use crate::heap::records;
use crate::heap::table::Granule;
use crate::runtimes;
use crate::sys::append_list::Link;
use crate::sys::arch::{ADDRESS_BITS, page_size};
use crate::sys::sparse::Lazy;
use crate::sys::{Span, WORD, kernel, pages};
use crate::unwind::SiteId;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct LastHolder {
    pub allocated_at: SiteId,
    pub freed_at: SiteId,
    /// `None` if it is too large to note.
    pub size: Option<u32>,
}

/// From the lowest bit, a note has the two stacks, the holder's size, and this.
const IS_DRIVERS: u64 = 1 << 63;
const SIZE_SHIFT: u32 = 2 * SiteId::BITS;
const LARGE: u64 = 1 << 20;

const LEAF: usize = 1 << 19;
const BRANCH: usize = 1 << 12;
const TRUNK: usize = (1 << ADDRESS_BITS) / WORD / BRANCH / LEAF;

/// A note for each granule of addresses.
static NOTES: [Lazy<Lazy<AtomicU64, LEAF>, BRANCH>; TRUNK] = [const { Lazy::new() }; TRUNK];
/// Some note stands for a device block, a handle or a mapping, of which the host's table knows nothing.
static HAS_DRIVERS: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn note_at<const MAY_MAP: bool>(address: usize) -> Option<&'static AtomicU64> {
    let index = address >> Granule::chosen().bytes().trailing_zeros();
    let branch = NOTES.get(index / LEAF / BRANCH)?;
    let branch = if MAY_MAP {
        branch.get_or_map()
    } else {
        branch.get()
    }?;
    let leaf = &branch[index / LEAF % BRANCH];
    Some(
        &if MAY_MAP {
            leaf.get_or_map()
        } else {
            leaf.get()
        }?[index % LEAF],
    )
}

/// For a live block.
pub fn of(address: usize) -> Option<LastHolder> {
    let note = note_at::<false>(address)?.load(Relaxed) & !IS_DRIVERS;
    let site = |shift: u32| SiteId::of_stack((note >> shift) as u32 % (1 << SiteId::BITS));
    (note != 0).then(|| LastHolder {
        allocated_at: site(0),
        freed_at: site(SiteId::BITS),
        size: Some(note >> SIZE_SHIFT)
            .filter(|&size| size < LARGE)
            .map(|size| size as u32),
    })
}

pub fn start() {
    static LINK: Link<&dyn Watcher> = Link::new(&Reader);
    watchers::add(&LINK);
}

struct Reader;

impl Watcher for Reader {
    fn sees_pools(&self) -> bool {
        false
    }

    fn allocated(&self, new: &Allocation) {
        if new.space == Space::Host {
            return erase(new.address);
        }
        if is_a_number(new) {
            return;
        }
        HAS_DRIVERS.store(true, Relaxed);
        note_at::<true>(new.address).inspect(|note| note.store(IS_DRIVERS, Relaxed));
    }

    fn releasing(&self, old: &Allocation, call: Option<Call>) {
        match (old.space, call) {
            // The driver's own copies of an address never held anything.
            (Space::Host, Some(call))
                if HAS_DRIVERS.load(Relaxed) && runtimes::is_drivers_call(call.caller.pc()) => {}
            (Space::Host, Some(call)) => Freed { old, call, note: 0 }.read(),
            (_, Some(_)) => erase(old.address),
            // What goes with its context is still reported as lost.
            (_, None) => {}
        }
    }

    /// The content has moved with the block, which holds what it did before.
    fn resized(&self, _: &Allocation, new: &Allocation) {
        self.allocated(new);
    }
}

/// No pointer leads to a thread or a descriptor.
fn is_a_number(resource: &Allocation) -> bool {
    matches!(resource.space, Space::Threads | Space::Descriptors)
}

#[inline(always)]
fn erase(address: usize) {
    // Writing would take memory for a page that has no notes.
    if let Some(note) = note_at::<false>(address).filter(|note| note.load(Relaxed) != 0) {
        note.store(0, Relaxed);
    }
}

struct Freed<'a> {
    old: &'a Allocation,
    call: Call,
    /// Zero until the first pointer is found, since it takes unwinding.
    note: u64,
}

impl Freed<'_> {
    #[inline(always)]
    fn read(&mut self) {
        let whole = self.old.address..self.old.address + self.old.size / WORD * WORD;
        if whole.len() < page_size() {
            // SAFETY: the program still owns the block, and cannot have protected a part of a page.
            unsafe { self.read_words(whole) }
        } else {
            self.read_large(whole);
        }
    }

    /// The program may have made a guard of any whole page, and may never have touched the rest.
    #[inline(never)]
    fn read_large(&mut self, whole: Span) {
        const BATCH: usize = 128;
        let inner = pages::inside(whole.clone());
        // SAFETY: as for a small block, and whole pages are tried first.
        unsafe {
            self.read_words(whole.start..inner.start);
            self.read_words(inner.end..whole.end);
            for start in inner.clone().step_by(BATCH * page_size()) {
                let batch = start..inner.end.min(start + BATCH * page_size());
                let mut resident = [1; BATCH];
                if inner.len() > BATCH * page_size() {
                    let _ = kernel::resident_pages(batch.clone(), &mut resident);
                }
                for (page, resident) in batch.step_by(page_size()).zip(resident) {
                    if resident & 1 != 0 && kernel::is_readable(page) {
                        self.read_words(page..page + page_size());
                    }
                }
            }
        }
    }

    /// # Safety
    /// The span must be readable.
    #[inline(always)]
    unsafe fn read_words(&mut self, span: Span) {
        const LOWEST: usize = 1 << 16;
        for address in span.step_by(WORD) {
            // SAFETY: the caller's promise.
            let word = unsafe { (address as *const usize).read_volatile() };
            if word >= LOWEST && word & (usize::MAX << ADDRESS_BITS | (WORD - 1)) == 0 {
                self.consider(word);
            }
        }
    }

    #[inline(always)]
    fn consider(&mut self, word: usize) {
        if HAS_DRIVERS.load(Relaxed)
            && let Some(note) = note_at::<false>(word)
            && note.load(Relaxed) & IS_DRIVERS != 0
        {
            return note.store(self.note() | IS_DRIVERS, Relaxed);
        }
        // An array from `new[]` begins after its length.
        let found = records::find(word)
            .or_else(|| (word & WORD != 0).then(|| records::find(word - WORD))?);
        if let Some(held) = found.filter(|held| held.address != self.old.address) {
            let value = self.note();
            note_at::<true>(held.address).inspect(|note| note.store(value, Relaxed));
        }
    }

    #[inline(always)]
    fn note(&mut self) -> u64 {
        if self.note == 0 {
            self.note = u64::from(self.old.site.0)
                | u64::from(self.call.site().0) << SiteId::BITS
                | (self.old.size as u64).min(LARGE) << SIZE_SHIFT;
        }
        self.note
    }
}
