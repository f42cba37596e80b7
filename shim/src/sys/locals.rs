//! Where a module's thread-local variables lie in every thread. Finding that is for start-up;
//! using it may run anywhere.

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
    /// `object` must have been loaded with the program: a later one has no fixed distance.
    pub fn of(object: &Object) -> Option<Self> {
        loader::find_header(|info| {
            let start = info.dlpi_tls_data as usize;
            (info.dlpi_addr as usize == object.bias && start != 0).then_some(())?;
            let mut headers = loader::headers_of(info).iter();
            let header = headers.find(|header| header.p_type == libc::PT_TLS)?;
            Some(Self {
                distance: thread_pointer().wrapping_sub(start),
                size: header.p_memsz as usize,
            })
        })
    }

    pub fn in_thread(self, pointer: usize) -> Span {
        let start = pointer.wrapping_sub(self.distance);
        start..start.saturating_add(self.size)
    }
}
