//! The shim's own memory. It is never unmapped, and it is listed so that a scan can leave it out.
//! May run anywhere.

use super::Span;
use super::append_list::{AppendList, Link};
use super::arch::{LEAST_PAGE, page_size};
use super::kernel::{self, call};
use once_cell::race::OnceBool;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub const HUGE_PAGE: usize = 2 << 20;
/// Each mapping ends with its own entry in the list.
pub const FOOTER: usize = 64;

static MAPPINGS: AppendList<Span> = AppendList::new();

static IS_LOCKING: AtomicBool = AtomicBool::new(false);

fn map_near(address: usize, length: usize) -> Option<usize> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as usize;
    // SAFETY: a new anonymous mapping disturbs nothing.
    unsafe {
        call(
            libc::SYS_mmap,
            [address, length, protection, flags, usize::MAX],
        )
    }
    .ok()
}

/// For memory that holds no pointer, and so need not be left out of a scan.
pub fn map_unlisted(length: usize) -> Option<usize> {
    if !IS_LOCKING.load(Relaxed) {
        return map_near(0, length);
    }
    // A mapping that has been unlocked stays so when it grows.
    let page = map_near(0, page_size())?;
    // SAFETY: nothing else knows of the page.
    unsafe {
        let _ = call(libc::SYS_munlock, [page, page_size()]);
        let grown = call(
            libc::SYS_mremap,
            [page, page_size(), length, libc::MREMAP_MAYMOVE as usize],
        );
        grown.inspect_err(|_| unmap(page..page + page_size())).ok()
    }
}

/// The program has asked that all future mappings be locked, and the shim's must not use up its limit.
pub fn avoid_locking() {
    IS_LOCKING.store(true, Relaxed);
}

/// Maps just these pages, unless something is there already. They are not listed.
pub fn map_at(pages: Span) -> bool {
    let start = map_near(pages.start, pages.len());
    if let Some(elsewhere) = start.filter(|&start| start != pages.start) {
        // SAFETY: nothing else knows of the mapping.
        unsafe { unmap(elsewhere..elsewhere + pages.len()) };
    }
    start == Some(pages.start)
}

/// # Safety
/// Nothing may use the pages again.
pub unsafe fn unmap(pages: Span) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(libc::SYS_munmap, [pages.start, pages.len()]) };
}

/// Faults the pages in with one call, where the kernel can.
pub fn populate(pages: Span) {
    // SAFETY: this advice changes no content.
    unsafe { advise(pages, libc::MADV_POPULATE_WRITE) };
}

/// As with `mlockall`, pages that cannot be faulted in are no error.
pub fn lock(pages: Span, on_fault: bool) {
    // SAFETY: locking changes no content.
    let _ = unsafe {
        match on_fault {
            true => call(
                libc::SYS_mlock2,
                [pages.start, pages.len(), libc::MLOCK_ONFAULT as usize],
            ),
            false => call(libc::SYS_mlock, [pages.start, pages.len()]),
        }
    };
}

fn list(mapping: Span) -> usize {
    let (start, footer) = (mapping.start, (mapping.end - FOOTER) as *mut Link<Span>);
    // SAFETY: the footer is aligned, ours, and never unmapped.
    MAPPINGS.push(unsafe {
        footer.write(Link::new(mapping));
        &*footer
    });
    start
}

/// At least `length` zero bytes, page-aligned, which cost memory only once they are written.
pub fn map(length: usize) -> Option<usize> {
    let length = (length + FOOTER).next_multiple_of(page_size());
    let start = map_unlisted(length)?;
    Some(list(start..start + length))
}

/// As [`map`], with the first `huge` bytes in huge pages where the kernel offers them.
pub fn map_huge(length: usize, huge: usize) -> Option<usize> {
    let padded = (length + FOOTER).next_multiple_of(page_size()) + HUGE_PAGE;
    let Some(first) = map_unlisted(padded) else {
        return map(length);
    };
    let start = list(first..first + padded).next_multiple_of(HUGE_PAGE);
    // SAFETY: this advice changes no content.
    let _ = unsafe { advise(start..start + huge, libc::MADV_HUGEPAGE) };
    Some(start)
}

/// As [`map`], for memory that will all be used, in no order: huge pages save misses of the TLB.
pub fn map_dense(length: usize) -> Option<usize> {
    match length / HUGE_PAGE {
        0 => map(length),
        count => map_huge(length, count * HUGE_PAGE),
    }
}

pub fn own_mappings() -> impl Iterator<Item = Span> {
    MAPPINGS.iter().cloned()
}

/// # Safety
/// Whatever the advice does to the pages' content must be acceptable to their users.
pub unsafe fn advise(pages: Span, advice: libc::c_int) -> bool {
    // SAFETY: the caller's promise.
    unsafe { call(libc::SYS_madvise, [pages.start, pages.len(), advice as _]) }.is_ok()
}

/// Whether `mincore` tells untouched pages from others. gVisor's calls every page resident.
pub fn is_residency_known() -> bool {
    static IS_KNOWN: OnceBool = OnceBool::new();
    IS_KNOWN.get_or_init(|| {
        let Some(page) = map_unlisted(page_size()) else {
            return true;
        };
        let mut answer = [1];
        let _ = kernel::resident_pages(page..page + page_size(), &mut answer);
        // SAFETY: nothing else knows of the page.
        unsafe { unmap(page..page + page_size()) };
        answer[0] & 1 == 0
    })
}

/// The pages that lie wholly inside `span`.
pub fn inside(span: Span) -> Span {
    let start = span.start.next_multiple_of(page_size());
    start..(span.end & !(page_size() - 1)).max(start)
}

/// The pages that `span` touches.
pub fn around(span: Span) -> Span {
    span.start & !(page_size() - 1)..span.end.next_multiple_of(page_size())
}

/// Zeroed memory in the shim's own image, which is there even when `mmap` has begun to fail.
#[repr(C, align(4096))]
pub struct Reserve<const SIZE: usize>(UnsafeCell<[u8; SIZE]>);

// SAFETY: only the address is handed out; each user says why it has the memory to itself.
unsafe impl<const SIZE: usize> Sync for Reserve<SIZE> {}

impl<const SIZE: usize> Reserve<SIZE> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; SIZE]))
    }

    pub fn span(&self) -> Span {
        self.0.get() as usize..self.0.get() as usize + SIZE
    }
}

static LAST_RESORT: Reserve<{ 3 << 20 }> = Reserve::new();
static LAST_RESORT_USED: AtomicUsize = AtomicUsize::new(0);
static SCARCE: AtomicBool = AtomicBool::new(false);

/// As [`map`], but falls back on a reserve, aligned to [`LEAST_PAGE`], when the address space is used up.
pub fn map_or_use_reserve(length: usize) -> Option<usize> {
    map(length).or_else(|| {
        let (reserve, length) = (LAST_RESORT.span(), length.next_multiple_of(LEAST_PAGE));
        let take = |used| Some(used + length).filter(|&total| total <= reserve.len());
        let used = LAST_RESORT_USED.fetch_update(Relaxed, Relaxed, take).ok()?;
        SCARCE.store(used + length > reserve.len() / 2, Relaxed);
        Some(reserve.start + used)
    })
}

/// Half of the reserve is gone. The rest is for the check, so bookkeeping must stop growing.
pub fn is_scarce() -> bool {
    SCARCE.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::with_each_page_size;

    #[test]
    fn a_span_is_rounded_to_pages_of_any_size() {
        with_each_page_size(|| {
            let page = page_size();
            assert_eq!(inside(page + 1..4 * page - 1), 2 * page..3 * page);
            assert!(inside(page + LEAST_PAGE / 2..2 * page + 1).is_empty());
            assert_eq!(around(2 * page - 1..2 * page + 1), page..3 * page);
        });
    }
}
