//! One suppression, and what it can hide.

use super::frames::{LsanPattern, Pattern};
use crate::report::Kinds;
use leakshim_schema::{Fault, Kind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

/// One entry of a file.
#[derive(Debug, serde::Serialize)]
pub struct Suppression {
    pub name: String,
    pub file: String,
    /// The line of its name.
    pub line: usize,
    #[serde(skip)]
    pub(super) rule: Rule,
    /// It has matched in some process.
    #[serde(skip)]
    pub(super) used: AtomicBool,
}

#[derive(Debug)]
pub(super) enum Rule {
    /// Valgrind's: the frames that a stack begins with.
    Valgrind(Target, Pattern),
    /// LeakSanitizer's: text in any frame of a leak.
    Lsan(LsanPattern),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Target {
    Leaks(Kinds),
    /// Any bad free.
    Free,
    /// Only a sized `delete` with the wrong size, which newer Valgrinds tell from the rest.
    SizeMismatch,
    /// A write beside a block or a device buffer, or to a freed one.
    Guard,
    /// A descriptor that was never closed.
    Descriptor,
}

/// A leak or an error, as an entry's [`Target`] sees it.
#[derive(Clone, Copy)]
pub(super) enum Reported<'a> {
    Leak(Kind),
    /// It is also a definite leak, so that one `Memcheck:Leak` entry hides all that a call loses.
    Descriptor,
    Error(&'a Fault),
}

impl Target {
    /// The broadest target that takes in a fault.
    pub(super) fn of(fault: &Fault) -> Self {
        match fault.damage() {
            Some(_) => Self::Guard,
            None => Self::Free,
        }
    }

    pub(super) fn takes(self, reported: Reported<'_>) -> bool {
        match (self, reported) {
            (Self::Leaks(kinds), Reported::Leak(kind)) => kinds.contains(kind),
            (Self::SizeMismatch, Reported::Error(Fault::MismatchedSize(_))) => true,
            (_, Reported::Error(fault)) => self == Self::of(fault),
            (Self::Descriptor, Reported::Descriptor) => true,
            (_, Reported::Descriptor) => self.takes(Reported::Leak(Kind::Definite)),
            (_, Reported::Leak(_)) => false,
        }
    }
}

impl Suppression {
    /// Stands for the rules by which the driver's own records are hidden, which are not patterns.
    pub fn driver_noise() -> Arc<Self> {
        static ENTRY: LazyLock<Arc<Suppression>> = LazyLock::new(|| {
            Arc::new(Suppression {
                name: "cuda-driver-noise".into(),
                file: "built-in".into(),
                line: 0,
                rule: Rule::Valgrind(Target::Leaks(Kinds::ALL), Pattern::default()),
                used: AtomicBool::new(true),
            })
        });
        ENTRY.clone()
    }

    pub(super) fn credited(self: &Arc<Self>) -> Arc<Self> {
        self.used.store(true, Relaxed);
        self.clone()
    }
}
