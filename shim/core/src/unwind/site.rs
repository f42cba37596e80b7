//! What identifies the place where a block came from. Plain data.
//!
//! A *site* is a native stack plus the scope that was open. Every block and every error has one, by
//! its id.

use std::ffi::CStr;

/// One of the shim's exports, as the first frame of a stack. Each is a `static` of its own.
pub struct EntryPoint(pub &'static CStr);

/// The stack's number, and the scope. Stacks are numbered in order of time, and only their numbers
/// are scarce: a pair is never stored in the depot, so any number of tests can share a stack.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct SiteId(pub u32, pub ScopeId);

impl SiteId {
    /// The width of a stack's number.
    pub const BITS: u32 = 21;
    /// The numbers from here on are left for aliases.
    pub const LIMIT: u32 = (1 << Self::BITS) - (1 << 17);
    /// For a call whose stack could not be stored, or that interrupted the shim itself.
    pub const UNKNOWN: Self = Self::of_stack(0);

    #[inline(always)]
    pub const fn of_stack(number: u32) -> Self {
        Self(number, ScopeId::NONE)
    }

    /// For verdicts, which must not depend on whether the program names its tests.
    #[inline(always)]
    pub const fn unscoped(self) -> Self {
        Self::of_stack(self.0)
    }
}

/// One of the names in [`scopes`](super::scopes). They are numbered from 1, in order of time.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ScopeId(pub u32);

impl ScopeId {
    pub const NONE: Self = Self(0);

    /// Its place in the list of names.
    pub fn index(self) -> Option<u32> {
        self.0.checked_sub(1)
    }
}
