//! Arrays that are mapped when first written, from which large sparse tables are built. They take
//! no lock and never move, so they may be used anywhere.

use super::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64};
use super::pages;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// # Safety
/// Zero bytes must be a valid value, whose alignment is at most a page.
pub unsafe trait Zeroed: Sync + 'static {}

// SAFETY: any bits are a number.
unsafe impl Zeroed for AtomicU8 {}
// SAFETY: any bits are a number.
unsafe impl Zeroed for AtomicU32 {}
// SAFETY: any bits are a number.
unsafe impl Zeroed for AtomicU64 {}
// SAFETY: null stands for an array that is not there yet.
unsafe impl<T: Zeroed, const N: usize> Zeroed for Lazy<T, N> {}

pub struct Lazy<T, const N: usize>(AtomicPtr<[T; N]>);

impl<T: Zeroed, const N: usize> Lazy<T, N> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static [T; N]> {
        // SAFETY: the pointer is null or that of a lasting mapping, which began as zeroes.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Fails only when the address space is used up.
    #[inline(always)]
    pub fn get_or_map(&self) -> Option<&'static [T; N]> {
        self.get().or_else(|| self.map())
    }

    #[cold]
    fn map(&self) -> Option<&'static [T; N]> {
        let array = pages::map(size_of::<[T; N]>())? as *mut [T; N];
        // The loser of a race leaves its pages untouched.
        let _ = self.0.compare_exchange(null_mut(), array, AcqRel, Acquire);
        self.get()
    }
}
