//! Explains a release that the driver refused, or should have. Runs in the driver hooks.

use super::block::{Block, key, space_of};
use super::driver::Status;
use super::graphs;
use super::records::LEDGER;
use crate::events::{Error, errors};
use crate::gaps::Gap;
use crate::ledger::{Freed, Records, Tracked};
use crate::unwind::SiteId;
use cudarc::driver::sys::CUresult;
use leakshim_schema::{BadFree, Fault, Resource, Space};

/// A call to the function that releases `resource`.
#[derive(Clone, Copy)]
pub struct Release {
    pub resource: Resource,
    pub value: usize,
    pub site: SiteId,
}

impl Release {
    /// Whether this function is the one for such a block.
    pub fn suits(&self, block: &Block) -> bool {
        use Resource::*;
        match block.resource {
            Pitched | Managed | Async | GraphMemory | Imported => self.resource == Plain,
            Multicast => self.resource == Physical,
            other => self.resource == other,
        }
    }

    fn error(&self, problem: BadFree, block: Option<&Block>, freed_at: Option<SiteId>) -> Error {
        Error {
            address: self.value,
            size: block.map_or(0, |block| block.size),
            allocated_at: block.map(|block| block.site),
            freed_at,
            ..Error::new(Fault::InvalidDeviceFree(problem), self.site)
        }
    }

    /// The driver has refused with `status`, and the ledger is as it was before the call.
    #[cold]
    pub fn explain(&self, status: Status) {
        let error = LEDGER.with(|ledger| self.find_fault(ledger, status));
        // Of a handle, the driver need not even notice that it is destroyed twice.
        if space_of(self.resource) != Space::Handles && !status.is_final() {
            error.into_iter().for_each(errors::report);
        }
    }

    /// The driver has accepted the call, though the ledger had no block for it, or had `other`, which
    /// is of another kind. A driver need not check what it is given.
    #[cold]
    pub fn question(&self, other: Option<&Block>) {
        let error = match other {
            Some(block) => Some(self.error(BadFree::WrongFunction(block.resource), other, None)),
            None => LEDGER.with(|ledger| self.find_fault(ledger, Status::SUCCESS)),
        };
        // Otherwise the value may be that of something which the shim has not seen.
        let knows_all = matches!(self.resource, Resource::Plain | Resource::Pinned)
            && !graphs::any_has_memory()
            && !Gap::DriverNotWrapped.is_open()
            && !Gap::BlockNotRecorded.is_open();
        // And the driver knows best whether a block has outlived its context.
        let is_fault = |error: &Error| error.fault != Fault::InvalidDeviceFree(BadFree::Reclaimed);
        let error = error.filter(|error| knows_all && is_fault(error));
        error.into_iter().for_each(errors::report);
    }

    fn find_fault(&self, ledger: &mut Records<Block>, status: Status) -> Option<Error> {
        let wanted = key(self.resource, self.value);
        let is_memory = |block: &Block| block.space() != Space::Handles;
        let live = ledger.live.get(&wanted).copied();
        match live {
            // Physical memory that only its mappings keep.
            Some(block) if block.counts.references == 0 => {
                return Some(self.error(BadFree::AlreadyFreed, Some(&block), None));
            }
            Some(block) if self.suits(&block) => return None,
            _ => {}
        }
        let reclaimed = ledger
            .reclaimed
            .iter()
            .rposition(|old| old.block.key() == wanted);
        if let Some(index) = reclaimed.filter(|_| live.is_none()) {
            // The program had not lost it, then, though it came too late.
            let old = ledger.reclaimed.remove(index);
            ledger.remember(&old.block, self.site);
            return Some(self.error(BadFree::Reclaimed, Some(&old.block), old.at));
        }
        if space_of(self.resource) == Space::Handles {
            return None;
        }
        let starts_here = |block: &Block| {
            block.value == self.value && (is_memory(block) || block.resource == Resource::Mapping)
        };
        if let Some(block) = live.or_else(|| ledger.blocks().find(starts_here)) {
            return Some(self.error(BadFree::WrongFunction(block.resource), Some(&block), None));
        }
        let around = |block: &Block| is_memory(block) && block.span().contains(&self.value);
        let around = ledger.blocks().find(around);
        let lives = ledger.freed.iter().rev();
        let mut lives = lives.filter(|freed| freed.allocation.address == self.value);
        let (freed, earlier) = (lives.next(), lives.next());
        let life = |freed: &Freed| [freed.allocation.site, freed.freed_at];
        match (around, freed) {
            (Some(block), _) => {
                let offset = (self.value - block.value) as u64;
                Some(Error {
                    earlier_life: freed.map(life),
                    ..self.error(BadFree::Interior(offset), Some(&block), None)
                })
            }
            (None, Some(freed)) => Some(Error {
                size: freed.allocation.size,
                allocated_at: Some(freed.allocation.site),
                // A stale pointer from that life may have freed this block.
                earlier_life: earlier.map(life),
                ..self.error(BadFree::AlreadyFreed, None, Some(freed.freed_at))
            }),
            (None, None) => {
                let blames_address = status.is(CUresult::CUDA_ERROR_INVALID_VALUE)
                    || status.is(CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
                blames_address.then(|| self.error(BadFree::Unknown, None, None))
            }
        }
    }
}
