//! A call to malloc or one of its kin, and whether it suits the block that it frees. May run inside
//! malloc.

use super::slot::Place;
use super::{Block, Family, guards, mismatched};
use crate::allocator::slabs::{Class, Slot};
use crate::events::{Error, errors};
use crate::gaps::Gap;
use crate::sys::arch::Caller;
use crate::sys::lock;
use crate::threads::thread;
use crate::unwind::{EntryPoint, SiteId};
use leakshim_schema::Fault;

pub struct Request {
    pub function: &'static EntryPoint,
    pub family: Family,
    /// False once some calls to `new` and `delete` reach the shim and others do not. A block's family
    /// then proves nothing.
    pub families_are_known: bool,
    /// It is `malloc` or `realloc`, whose blocks any allocator can measure.
    pub is_common: bool,
    pub size: usize,
    pub caller: Caller,
}

impl Request {
    /// Reports damage around `block`, and a release that does not suit the way in which it was
    /// allocated. `stated_size` is that of a sized `delete`.
    #[inline(always)]
    pub(super) fn report_any_fault(&self, block: &Block, stated_size: Option<usize>) {
        match Place::at(block.address) {
            Some(place) if !place.is_intact() => self.report_damage(place),
            None if guards::padding() != 0 => {
                // SAFETY: the program is giving up a block of glibc's, which was padded.
                let damage = unsafe { guards::damage(block, |at| guards::read_directly(at)) };
                if let Some(error) = damage.filter(|_| may_report()) {
                    errors::report(error(Some(self.site())));
                }
            }
            _ => {}
        }
        let (ours, its) = (self.family, block.family);
        let fault = match stated_size {
            _ if ours == Family::Malloc
                || its == Family::Malloc
                || ours.is_array() != its.is_array() =>
            {
                (ours != its).then_some(Fault::MismatchedFree)
            }
            _ if ours != its => Some(Fault::MismatchedAlignment),
            Some(size) if size != block.size => Some(Fault::MismatchedSize(size as u64)),
            _ => None,
        };
        if let Some(fault) = fault.filter(|_| self.families_are_known) {
            self.report_mismatch(fault, *block);
        }
    }

    fn site(&self) -> SiteId {
        thread::capture(self.function, self.caller)
    }

    #[cold]
    #[inline(never)]
    fn report_damage(&self, place: Place) {
        if let Some(error) = may_report()
            .then(|| place.damage(Some(self.site())))
            .flatten()
        {
            // SAFETY: the program is giving up the block.
            unsafe { place.mend(&error.fault) };
            errors::report(error);
        }
    }

    #[cold]
    #[inline(never)]
    fn report_mismatch(&self, fault: Fault, block: Block) {
        let site = self.site();
        let occurrence = errors::count(Error {
            address: block.address,
            size: block.size,
            allocated_at: Some(block.site),
            ..Error::new(fault, site)
        });
        if let Some(occurrence) = occurrence {
            mismatched::remember(&block, site, occurrence);
        }
    }
}

/// Describing damage takes the private heap.
fn may_report() -> bool {
    let may = lock::may_record();
    (!may).then(|| Gap::ErrorNotRecorded.open());
    may
}

/// A free slot that is about to be reused has been written to.
#[cold]
#[inline(never)]
pub(super) fn report_reuse_of_damaged(slot: Slot, class: Class) {
    let error = may_report().then(|| Place::new(slot, class).damage_after_free(None));
    error.into_iter().flatten().for_each(errors::report);
}
