//! The sizes of slots. May run anywhere.
//!
//! A slot ends with a guard word. Up to 1 KiB the slots are as large as glibc's chunks, so a program
//! that overruns a block harmlessly there does so harmlessly here.

use crate::sys::WORD;

const LEAST: usize = 32;
const FINE_STEP: usize = 16;
const FINE_LIMIT: usize = 1024;
const COARSE_STEP: usize = 128;
/// It has room for a buffer of 8 KiB with a header.
const LARGEST: usize = 8192 + COARSE_STEP;

/// The largest block that a slot can hold.
pub const MAX_SIZE: usize = LARGEST - WORD;
pub(super) const MAX_BATCH: usize = 32;
pub(super) const COUNT: usize = Class::of(MAX_SIZE).index + 1;

#[derive(Clone, Copy)]
pub struct Class {
    pub(super) index: usize,
    /// Of a slot.
    pub(super) size: usize,
}

impl Class {
    /// The most that a slot can be aligned to, and the most room that a block leaves in its slot.
    pub const MAX_ALIGNMENT: usize = COARSE_STEP;

    /// `size` must be at most [`MAX_SIZE`].
    #[inline(always)]
    pub const fn of(size: usize) -> Self {
        if size + WORD <= FINE_LIMIT {
            let size = (size + WORD + FINE_STEP - 1) & !(FINE_STEP - 1);
            let size = if size < LEAST { LEAST } else { size };
            let index = size / FINE_STEP;
            return Self { index, size };
        }
        let size = (size + WORD + COARSE_STEP - 1) & !(COARSE_STEP - 1);
        let index = (size - FINE_LIMIT) / COARSE_STEP + FINE_LIMIT / FINE_STEP;
        Self { index, size }
    }

    /// A class whose slots all have this alignment, if there is one.
    pub fn aligned(size: usize, alignment: usize) -> Option<Self> {
        let fits =
            size <= MAX_SIZE && alignment.is_power_of_two() && alignment <= Self::MAX_ALIGNMENT;
        fits.then(|| Self::of((size + WORD).next_multiple_of(alignment) - WORD))
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        let larger = |class: &Self| (class.size < LARGEST).then(|| Self::of(class.size));
        std::iter::successors(Some(Self::of(0)), larger)
    }

    /// What a block can use of a slot.
    #[inline(always)]
    pub fn room(self) -> usize {
        self.size - WORD
    }

    /// How many slots move between a thread and its arena at once.
    pub(super) fn batch(self) -> usize {
        ((16 << 10) / self.size).clamp(2, MAX_BATCH)
    }
}
