//! Where a module's thread-local variables lie in every thread. May run anywhere, except where a
//! function says otherwise.

use super::arch::thread_pointer;
use super::elf::Object;
use super::{Span, loader};

#[derive(Clone, Copy, Default)]
pub struct Locals {
    /// How far below a thread pointer they start.
    distance: usize,
    size: usize,
}

impl Locals {
    /// For a module that the loader has given a fixed `distance`.
    pub fn at(distance: usize, headers: &[libc::Elf64_Phdr]) -> Option<Self> {
        let header = headers
            .iter()
            .find(|header| header.p_type == libc::PT_TLS)?;
        let size = header.p_memsz as usize;
        Some(Self { distance, size })
    }

    /// For start-up, when every object has a fixed distance.
    pub fn of(object: &Object) -> Option<Self> {
        loader::find_header(|info| {
            let start = info.dlpi_tls_data as usize;
            (info.dlpi_addr as usize == object.bias && start != 0).then_some(())?;
            Self::at(
                thread_pointer().wrapping_sub(start),
                loader::headers_of(info),
            )
        })
    }

    pub fn in_thread(self, pointer: usize) -> Span {
        let start = pointer.wrapping_sub(self.distance);
        start..start.saturating_add(self.size)
    }
}
