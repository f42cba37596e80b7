//! One host block, as the shim records it. May run anywhere.

use crate::events::watchers::Allocation;
use crate::sys::Span;
use crate::unwind::SiteId;

/// How a block must be released.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Family {
    Malloc = 1,
    New,
    NewArray,
    AlignedNew,
    AlignedNewArray,
}

impl Family {
    /// Zero, which is no family, gives `Malloc`.
    #[inline(always)]
    pub fn numbered(number: u32) -> Self {
        use Family::*;
        static ALL: [Family; 8] = [
            Malloc,
            Malloc,
            New,
            NewArray,
            AlignedNew,
            AlignedNewArray,
            Malloc,
            Malloc,
        ];
        ALL[number as usize % ALL.len()]
    }

    #[inline(always)]
    pub fn is_array(self) -> bool {
        matches!(self, Self::NewArray | Self::AlignedNewArray)
    }
}

/// Whether `new T[0]` may ask for this size. An array of objects with destructors begins with a
/// *cookie*, which ends with the array's length and is as large as `T` is aligned.
pub fn is_cookie_size(size: usize) -> bool {
    size.is_power_of_two() && (size_of::<usize>()..=128).contains(&size)
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Block {
    pub address: usize,
    pub size: usize,
    pub family: Family,
    pub site: SiteId,
}

impl Block {
    #[inline(always)]
    pub fn new(address: usize, size: usize, family: Family, site: SiteId) -> Self {
        Self {
            address,
            size,
            family,
            site,
        }
    }

    pub fn span(&self) -> Span {
        self.address..self.address + self.size
    }
}

impl From<Block> for Allocation {
    #[inline(always)]
    fn from(block: Block) -> Self {
        Self::on_host(block.address, block.size, block.site)
    }
}
