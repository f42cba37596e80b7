//! What every test needs: a folder, a compiler, a way to run, and readers for the results.
//!
//! ```ignore
//! let scratch = Scratch::new();
//! let program = scratch.compile("one_leak.c", &[]);
//! scratch.preloaded(&program).finish().assert_success();
//! assert_eq!(scratch.dump().host.total(Kind::Definite), total(40, 1));
//! let report = scratch.summarize(&[]);
//! assert!(report.host.largest(Kind::Definite).passes(&marked("one_leak.c", "lost")));
//! ```

mod built;
mod process;
mod report;
pub mod scene;
mod scratch;
mod source;
mod totals;

pub use leakshim_schema::{Dump, Kind};
pub use process::{Finish, Outcome, Running};
pub use report::Report;
pub use scratch::Scratch;
pub use source::{Line, marked, repository, source};
pub use totals::{Total, Totals, total};

/// The release-built library.
pub const LIBRARY: &str = env!("LEAKSHIM_LIBRARY");
pub const CLI: &str = env!("CARGO_BIN_EXE_report-cli");
/// The values of `LEAKSHIM_ALLOCATOR`.
pub const ALLOCATORS: [&str; 2] = ["auto", "system"];
