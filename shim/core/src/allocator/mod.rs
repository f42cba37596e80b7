//! Where host blocks come from, and where freed ones wait. It knows nothing of the shim's records.
//!
//! In place of glibc's malloc, [`slabs`] serves small blocks. Larger ones, and all blocks of a program
//! that brings its own allocator, are forwarded.

pub mod clear;
mod forwarding;
pub mod pins;
pub mod quarantine;
pub mod slabs;

pub use forwarding::{
    ALLOCATOR, AlignedFn, FUNCTIONS, Forwarding, contains, examine, has_known_chunks,
    has_own_library, has_slabs, is_glibc, may_have_slabs, measure_for_program, note_use_of_slack,
    slack_is_used, start, tls,
};
