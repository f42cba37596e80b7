//! Gaps in the shim's records: things that happened while the program ran, and that make any later
//! check incomplete.
//! May run anywhere.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
pub enum Gap {
    BlockNotRecorded,
    HiddenAllocator,
    DeepBinding,
    OtherNamespace,
    DriverNotWrapped,
    DriverTlsUnknown,
    ErrorNotRecorded,
    UnderValgrind,
    PoolNotRecorded,
    CodeNotWritable,
    RequestNotAnswered,
}

const REASONS: [(Gap, &str); 11] = [
    (
        Gap::CodeNotWritable,
        "the system forbids writing to code, so Valgrind's client requests were not answered: \
         annotated pools were not seen, and the program's own leak checks found nothing",
    ),
    (
        Gap::RequestNotAnswered,
        "one of Valgrind's client requests was not answered, as it came while the shim could not \
         take its locks or make a check",
    ),
    (
        Gap::PoolNotRecorded,
        "a pool's call was not recorded, as it came while the shim could not take its locks or had \
         no address space left",
    ),
    (
        Gap::UnderValgrind,
        "the program ran under Valgrind, whose own memory may hide leaks",
    ),
    (
        Gap::DriverTlsUnknown,
        "the CUDA driver's thread-local variables could not be found, and may hide device leaks",
    ),
    (
        Gap::ErrorNotRecorded,
        "an error was not recorded, as it came while the shim could not take its locks",
    ),
    (
        Gap::DriverNotWrapped,
        "the program can call a function of the CUDA driver without the shim seeing it",
    ),
    (
        Gap::BlockNotRecorded,
        "some blocks were not recorded, as there was no address space left for their records",
    ),
    (
        Gap::HiddenAllocator,
        "the program's allocations were not seen: malloc is defined in the executable, or in a \
         library that is loaded before libleakshim.so",
    ),
    (
        Gap::DeepBinding,
        "a library was loaded with RTLD_DEEPBIND, and its allocations could not be followed",
    ),
    (
        Gap::OtherNamespace,
        "a library was loaded into another namespace with dlmopen, and its allocations were not seen",
    ),
];

static SEEN: AtomicU32 = AtomicU32::new(0);

impl Gap {
    #[cold]
    pub fn open(self) {
        SEEN.fetch_or(1 << self as u32, Relaxed);
    }

    pub fn close(self) {
        SEEN.fetch_and(!(1 << self as u32), Relaxed);
    }

    pub fn is_open(self) -> bool {
        SEEN.load(Relaxed) & 1 << self as u32 != 0
    }
}

pub fn reasons() -> impl Iterator<Item = &'static str> {
    let open = REASONS.into_iter().filter(|(gap, _)| gap.is_open());
    open.map(|(_, reason)| reason)
}
