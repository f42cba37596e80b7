//! Where host blocks come from, and where freed ones wait. It knows nothing of the shim's records.

pub mod bins;
pub mod clear;
mod forwarding;
mod interface;
pub mod quarantine;

pub use forwarding::{
    ALLOCATOR, FUNCTIONS, contains, examine, has_known_chunks, has_own_library, is_glibc,
    measure_for_program, note_use_of_slack, slack_is_used, start, suits_hot_path, tls,
};
pub use interface::{AlignedFn, Allocator};
