//! What identifies the place where a block came from. Plain data.
//!
//! A *site* is a native stack plus a [`Context`]. Every block and every error has one, by its id.

use std::ffi::CStr;

/// One of the shim's exports, as the first frame of a stack. Each is a `static` of its own.
pub struct EntryPoint(pub &'static CStr);

/// Ids are given out in order of time.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct SiteId(pub u32);

impl SiteId {
    pub const BITS: u32 = 21;
    /// The numbers from here on are left for aliases.
    pub const LIMIT: u32 = (1 << Self::BITS) - (1 << 17);
    /// For a call whose stack could not be stored, or that interrupted the shim itself.
    pub const UNKNOWN: Self = Self(0);
}

/// What tells apart two sites with one native stack, such as the test that was running or an
/// interpreter's frames. Nothing does yet, so each stack is one site.
#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
pub struct Context;
