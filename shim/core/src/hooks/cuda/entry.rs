//! One of the driver's functions that the shim stands in front of. May run anywhere.

use super::action::Action;
use crate::glibc::loader;
use crate::runtimes::cuda::driver::Symbol;
use crate::unwind::EntryPoint;
use once_cell::race::OnceNonZeroUsize;
use std::ffi::CStr;
use std::num::NonZeroUsize;

pub struct Entry {
    pub(super) function: EntryPoint,
    /// Where the export leads.
    pub(super) next: Symbol,
    export: OnceNonZeroUsize,
    /// The lowest version at which `cuGetProcAddress` gives this variant.
    pub(super) since: u16,
    pub(super) stack_words: u8,
    pub(super) action: Action,
}

impl Entry {
    pub(super) const fn new(
        terminated: &'static str,
        since: u16,
        action: Action,
        stack_words: u8,
    ) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated.as_bytes()) else {
            panic!("a name ends with its only zero byte");
        };
        Self {
            function: EntryPoint(name),
            next: Symbol::new(name),
            export: OnceNonZeroUsize::new(),
            since,
            stack_words,
            action,
        }
    }

    pub(super) fn name(&self) -> &'static CStr {
        self.next.name
    }

    /// The address of the shim's export. It is read from the symbol table, so it must be asked for
    /// once before the export is withdrawn.
    pub(super) fn export(&self) -> usize {
        let look_up = || {
            let export = loader::shim().find(self.name()).ok_or(())?;
            NonZeroUsize::new(export.address()).ok_or(())
        };
        self.export
            .get_or_try_init(look_up)
            .map_or(0, NonZeroUsize::get)
    }

    pub(super) fn has_per_thread_stream(&self) -> bool {
        self.name().to_bytes().ends_with(b"_ptsz")
    }
}
