//! A call to malloc or one of its kin, and whether it suits the block that it frees. May run inside
//! malloc.

use super::{Block, Family, mismatched};
use crate::events::{Error, errors};
use crate::sys::arch::Caller;
use crate::threads::thread;
use crate::unwind::EntryPoint;
use leakshim_schema::Fault;

pub struct Request {
    pub function: &'static EntryPoint,
    pub family: Family,
    /// False once some calls to `new` and `delete` reach the shim and others do not. A block's family
    /// then proves nothing.
    pub families_are_known: bool,
    pub size: usize,
    pub caller: Caller,
}

impl Request {
    /// Reports a release that does not suit the way in which `block` was allocated. `stated_size` is
    /// that of a sized `delete`.
    #[inline]
    pub(super) fn report_any_mismatch(&self, block: &Block, stated_size: Option<usize>) {
        let fault = match stated_size {
            _ if self.family != block.family => Fault::MismatchedFree,
            Some(size) if size != block.size => Fault::MismatchedSize(size as u64),
            _ => return,
        };
        if self.families_are_known {
            self.report(fault, block);
        }
    }

    #[cold]
    #[inline(never)]
    fn report(&self, fault: Fault, block: &Block) {
        let site = thread::capture(self.function, self.caller);
        let occurrence = errors::count(Error {
            fault,
            count: 1,
            site,
            address: block.address,
            size: block.size,
            allocated_at: Some(block.site),
            freed_at: None,
        });
        if let Some(occurrence) = occurrence {
            mismatched::remember(block, site, occurrence);
        }
    }
}
