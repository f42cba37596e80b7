//! The units in which the tables beside the heap divide its addresses. May run anywhere.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub const REGION_BITS: u32 = 24;
pub const REGION: usize = 1 << REGION_BITS;

/// The base-2 logarithm of the granule.
#[derive(Clone, Copy)]
pub struct Granule(pub(super) u32);

static GRANULE: AtomicU32 = AtomicU32::new(Granule::GLIBC.0);

impl Granule {
    /// glibc's smallest chunk is 32 bytes.
    pub const GLIBC: Self = Self(5);
    /// Other allocators have blocks of 8 bytes.
    pub const ANY: Self = Self(3);

    /// For start-up, before any block is recorded.
    pub fn choose(self) {
        GRANULE.store(self.0, Relaxed);
    }

    #[inline(always)]
    pub fn chosen() -> Self {
        Self(GRANULE.load(Relaxed))
    }

    #[inline(always)]
    pub const fn bytes(self) -> usize {
        1 << self.0
    }

    #[inline(always)]
    pub(super) fn per_leaf(self) -> usize {
        REGION >> self.0
    }
}
