//! Turns a dump into loss records, errors and diagnostics. [`Report`] is the place to start.

pub mod attribution;
pub mod causes;
mod cuda;
pub mod cycles;
pub mod diff;
mod errors;
pub mod growth;
pub mod holders;
pub mod interim;
mod kinds;
pub mod labels;
mod merge;
mod mismatch;
mod policy;
mod process;
mod records;
pub mod resident;
mod suppress;
pub mod system;

pub use cuda::describe as describe_resource;
pub use errors::Error;
pub use kinds::{KINDS, Kinds, kind_name};
pub use merge::{Merged, Share};
pub use policy::{LeakCheck, Policy};
pub use process::{Crash, ErrorCount, ErrorSummary, Report, Use};
pub use records::{Amount, LossRecord, Part, Section, Space};
pub use suppress::{Generate, GeneratedSuppression, Suppression, SuppressionFile};
