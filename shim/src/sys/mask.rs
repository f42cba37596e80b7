//! Picks out the items that pass a test without a branch for each, which would often be
//! mispredicted. Safe code; may run anywhere.
#![forbid(unsafe_code)]

/// The positions of the items that passed, in order.
pub struct Mask(u64);

impl Mask {
    pub const CAPACITY: usize = u64::BITS as usize;

    /// For up to [`Self::CAPACITY`] items.
    #[inline(always)]
    pub fn of<T>(items: &[T], test: impl Fn(&T) -> bool) -> Self {
        let last_first = items.iter().rev();
        Self(last_first.fold(0, |mask, item| mask << 1 | u64::from(test(item))))
    }
}

impl Iterator for Mask {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let position = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 &= self.0 - 1;
        Some(position as usize)
    }
}
