//! Suppressions, in Valgrind's format and LeakSanitizer's. `docs/suppressions.md` has the rules.

mod across_glibc;
mod entry;
mod frames;
mod generate;
mod held;
mod location;
mod matcher;
mod opener;
mod options;
mod parse;

pub use entry::Suppression;
pub use generate::GeneratedSuppression;
pub(super) use held::hide_held;
pub use matcher::Matcher;
pub use options::{Generate, Suppressions};
pub use parse::SuppressionFile;
