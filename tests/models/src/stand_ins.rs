//! The little that the modelled files need of the rest of the shim. No system call orders memory here,
//! so a protocol that relied on one would fail.

pub type Span = std::ops::Range<usize>;
pub const WORD: usize = size_of::<usize>();

pub mod arch {
    use std::cell::Cell;

    pub const ADDRESS_BITS: u32 = 48;
    pub const LEAST_PAGE: usize = 4096;
    pub const NUMBERED_STUB_SIZE: usize = 1;
    pub const RELATIVE_PROBE: usize = 1 << 15;
    pub use super::exports::Caller;

    loom::thread_local! {
        static NUMBER: usize = crate::execution::next_thread_number();
        static WORDS: [Cell<usize>; 16] = Default::default();
    }

    pub fn thread_pointer() -> usize {
        NUMBER.with(|number| number * 64)
    }

    pub fn tls_read<const INDEX: usize>() -> usize {
        match std::thread::panicking() {
            true => 1,
            false => WORDS.with(|words| words[INDEX].get()),
        }
    }

    pub fn tls_write<const INDEX: usize>(value: usize) {
        if !std::thread::panicking() {
            WORDS.with(|words| words[INDEX].set(value));
        }
    }
}

#[path = "../../../shim/core/src/sys/arch/exports.rs"]
mod exports;

pub mod kernel {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::time::Duration;

    /// A second passes between any two readings.
    pub fn clock(_: libc::clockid_t) -> Duration {
        static SECONDS: AtomicU64 = AtomicU64::new(0);
        Duration::from_secs(SECONDS.fetch_add(1, Relaxed))
    }

    /// A limit of a second or less is reached at once, and a longer one never.
    pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        while !done() {
            if limit <= Duration::from_secs(1) {
                return false;
            }
            loom::thread::yield_now();
        }
        true
    }

    pub fn keeping_errno<T>(action: impl FnOnce() -> T) -> T {
        action()
    }
}

pub mod pages {
    use super::Span;
    use super::arch::LEAST_PAGE;
    use crate::execution::{atomics_in, cell_at, note_mapping};
    use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_READ, PROT_WRITE};
    use std::sync::atomic::Ordering::Relaxed;

    pub const HUGE_PAGE: usize = 2 << 20;
    pub use map as map_dense;

    fn map_with(start: usize, length: usize, flags: i32) -> Option<usize> {
        let flags = flags | MAP_PRIVATE | MAP_ANONYMOUS;
        // SAFETY: replaces no mapping.
        let start = unsafe { libc::mmap(start as _, length, PROT_READ | PROT_WRITE, flags, -1, 0) };
        let start = (start != libc::MAP_FAILED).then_some(start as usize)?;
        note_mapping(start..start + length);
        Some(start)
    }

    pub fn map(length: usize) -> Option<usize> {
        map_with(0, length, 0)
    }

    pub fn map_at(span: Span) -> bool {
        map_with(span.start, span.len(), MAP_FIXED_NOREPLACE).is_some()
    }

    /// The execution's end does that.
    pub unsafe fn unmap(_: Span) {}

    pub unsafe fn advise(span: Span, advice: i32) -> bool {
        if advice == libc::MADV_DONTNEED {
            for address in atomics_in(&span) {
                cell_at(address).store(0, Relaxed);
            }
        }
        true
    }

    pub fn around(span: Span) -> Span {
        span.start & !(LEAST_PAGE - 1)..span.end.next_multiple_of(LEAST_PAGE)
    }

    pub fn inside(span: Span) -> Span {
        span.start.next_multiple_of(LEAST_PAGE)..span.end & !(LEAST_PAGE - 1)
    }

    pub fn is_scarce() -> bool {
        false
    }
}

pub mod signal {
    pub fn set_mask(_: u64) {}
}

pub struct Parking;

impl Parking {
    pub const SIGNALS: u64 = 0;
}

pub mod gaps {
    pub enum Gap {
        DriverNotWrapped,
    }

    impl Gap {
        pub fn open(self) {
            panic!("no model runs out of stubs");
        }
    }
}

/// The numbered stubs start at address zero, and so each one's address is its tag.
pub mod loader {
    pub struct Shim;

    pub fn shim() -> Shim {
        Shim
    }

    impl Shim {
        pub fn find(self, _: &std::ffi::CStr) -> Option<Self> {
            Some(self)
        }

        pub fn address(self) -> usize {
            0
        }
    }
}

pub mod entry {
    pub struct Entry {
        pub next: Next,
    }

    /// A function that the driver does not export.
    pub struct Next;

    impl Next {
        pub fn address(&self) -> Option<usize> {
            None
        }
    }

    impl Entry {
        pub fn export(&self) -> usize {
            unreachable!("it has no next definition")
        }
    }
}
