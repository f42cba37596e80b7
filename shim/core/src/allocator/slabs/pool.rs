//! The empty slabs, and the memory for records. May run inside malloc, after `lock::may_lock`.

use super::class::{self, Class};
use super::region::{self, SLAB};
use super::slab::{List, Slab};
use super::youth;
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::{Span, pages};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many empty slabs keep their pages, so that a program which builds and drops a structure over
/// and over need not fault them in each time.
const MOST_IDLE: usize = (32 << 20) / SLAB;
/// The same while they will not be reused anyway. Their records still explain a second free.
const MOST_IDLE_IN_YOUTH: usize = 2;

struct Pool {
    /// These have their pages and their records.
    idle: List,
    released: List,
    /// Released in the heap's youth, and reused only if the heap cannot grow.
    retired: List,
    /// The index of the first slab that has never been used.
    next: usize,
    spare_memory: Span,
    /// By class, the first of a list of unused arrays of records, each of which begins with the next.
    spare_records: [usize; class::COUNT],
}

static POOL: Lock<Pool> = Lock::new(Pool {
    idle: List::EMPTY,
    released: List::EMPTY,
    retired: List::EMPTY,
    next: 1,
    spare_memory: 0..0,
    spare_records: [0; class::COUNT],
});
static IDLE: AtomicUsize = AtomicUsize::new(0);

pub(super) fn lock() -> &'static RawLock {
    POOL.raw()
}

pub(super) fn start() -> bool {
    let _pool = POOL.lock();
    !region::span().is_empty() || region::place()
}

fn pop(list: &mut List) -> Option<&'static Slab> {
    list.newest().inspect(|slab| list.remove(slab))
}

impl Pool {
    fn unused(&mut self) -> Option<&'static Slab> {
        (self.next < region::span().len() / SLAB || region::grow()).then(|| {
            self.next += 1;
            Slab::at(self.next - 1)
        })
    }

    fn clear(&mut self, slab: &Slab) {
        if let Some((records, class)) = slab.clear() {
            self.put_records(records, class);
        }
    }

    fn put_records(&mut self, records: usize, class: Class) {
        let next = std::mem::replace(&mut self.spare_records[class.index], records);
        // SAFETY: the array is ours again. Neither half of the link looks like a live record.
        unsafe { (records as *mut [u32; 2]).write([next as u32 >> 6, (next >> 32) as u32]) };
    }

    fn records(&mut self, class: Class) -> Option<usize> {
        if let records @ 1.. = self.spare_records[class.index] {
            // SAFETY: `put_records` wrote these.
            let [low, high] = unsafe { (records as *const [u32; 2]).read() };
            self.spare_records[class.index] = (high as usize) << 32 | (low as usize) << 6;
            return Some(records);
        }
        let length = Slab::records_length(class);
        if self.spare_memory.len() < length {
            let more = (self.next << 10).clamp(64 << 10, 4 << 20) - pages::FOOTER;
            self.spare_memory = pages::map(more).map(|start| start..start + more)?;
        }
        self.spare_memory.start += length;
        Some(self.spare_memory.start - length)
    }

    /// Gives back the pages of the oldest idle slabs, until only `kept` are left.
    fn release(&mut self, kept: usize) {
        while let Some(slab) = self.idle.oldest().filter(|_| self.idle.length > kept) {
            self.idle.remove(slab);
            self.clear(slab);
            // SAFETY: no block lies there.
            unsafe { pages::advise(slab.span(), libc::MADV_DONTNEED) };
            slab.is_released.store(true, Relaxed);
            match youth::is_over() {
                true => self.released.push(slab),
                false => self.retired.push(slab),
            }
        }
        IDLE.store(self.idle.length, Relaxed);
    }
}

/// A slab for this class, with no slot carved. `will_fill` says that all of it will soon be used.
pub(super) fn take(class: Class, will_fill: bool) -> Option<&'static Slab> {
    let mut pool = POOL.lock();
    let records = pool.records(class)?;
    let idle = youth::is_over().then(|| pop(&mut pool.idle)).flatten();
    let slab = idle
        .or_else(|| pop(&mut pool.released))
        .or_else(|| pool.unused());
    let Some(slab) = slab.or_else(|| pop(&mut pool.retired)) else {
        youth::end();
        pool.put_records(records, class);
        return None;
    };
    pool.clear(slab);
    slab.is_released.store(false, Relaxed);
    IDLE.store(pool.idle.length, Relaxed);
    drop(pool);
    if will_fill && idle.is_none() {
        pages::populate(slab.span());
    }
    // SAFETY: the slab is cleared, and nobody else has it or the records.
    unsafe { slab.assign(class, records) };
    Some(slab)
}

/// All the slots of the slab are free.
pub(super) fn give_back(slab: &Slab) {
    let mut pool = POOL.lock();
    pool.idle.push(slab);
    pool.release(if youth::is_over() {
        MOST_IDLE
    } else {
        MOST_IDLE_IN_YOUTH
    });
}

/// Unmaps the empty slabs at the end of the heap, for a program that is short of addresses. Returns
/// whether there were any.
pub(super) fn shrink() -> bool {
    let pool = &mut *POOL.lock();
    youth::end();
    pool.release(0);
    while let Some(slab) = pop(&mut pool.retired) {
        pool.released.push(slab);
    }
    while Slab::at(pool.next - 1).is_released.swap(false, Relaxed) {
        pool.next -= 1;
        pool.released.remove(Slab::at(pool.next));
    }
    // SAFETY: no slab from there on is in use, and the pool's lock keeps it so.
    unsafe { region::shrink_to(pool.next * SLAB) }
}

/// Of all the slabs that have their pages.
pub fn bytes_in_slabs() -> usize {
    let count = lock::may_lock().then(|| {
        let pool = POOL.lock();
        pool.next - 1 - pool.released.length - pool.retired.length
    });
    count.unwrap_or(0) * SLAB
}

/// The memory of the empty slabs that still have their pages.
pub fn idle_bytes() -> usize {
    IDLE.load(Relaxed) * SLAB
}

/// Gives the kernel up to so many bytes of that. Returns whether there were any.
#[inline]
pub fn release_idle(bytes: usize) -> bool {
    let is_any = bytes >= SLAB && idle_bytes() > 0 && lock::may_lock();
    if is_any {
        let mut pool = POOL.lock();
        let kept = pool.idle.length.saturating_sub(bytes / SLAB);
        pool.release(kept);
    }
    is_any
}
