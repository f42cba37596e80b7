//! Who freed a block, in a form that costs a plain `free` no unwinding. May run inside malloc.

use super::Family;
use crate::sys::arch::ADDRESS_BITS;
use crate::unwind::{self, EntryPoint, SiteId};

/// A return address with the family above it; or, with no family, a stack's number.
#[derive(Clone, Copy)]
pub struct FreedBy(pub usize);

impl FreedBy {
    #[inline(always)]
    pub fn caller(family: Family, return_address: usize) -> Self {
        Self((family as usize) << ADDRESS_BITS | return_address)
    }

    #[inline(always)]
    pub fn stack(site: SiteId) -> Self {
        Self(site.0 as usize)
    }

    pub fn site(self) -> SiteId {
        static FREE: EntryPoint = EntryPoint(c"free");
        static DELETE: EntryPoint = EntryPoint(c"_ZdlPv");
        static DELETE_ARRAY: EntryPoint = EntryPoint(c"_ZdaPv");
        let function = match (self.0 >> ADDRESS_BITS) as u32 {
            0 => return SiteId::of_stack(self.0 as u32),
            number => match Family::numbered(number) {
                Family::Malloc => &FREE,
                family if family.is_array() => &DELETE_ARRAY,
                _ => &DELETE,
            },
        };
        unwind::of_one_caller(function, self.0 % (1 << ADDRESS_BITS))
    }
}
