//! The CI gate: applies baselines, budgets and rules to reports. [`Verdict`] is the place to start.

mod baseline;
mod budgets;
mod comments;
mod comparison;
pub mod packages;
mod pairing;
mod rules;
mod signature;
mod signer;
mod tools;
mod verdict;

pub use baseline::Baseline;
pub use comments::Comments;
pub use comparison::BaselineState;
pub use rules::Rules;
pub use signer::{Signer, subject};
pub use verdict::{Budget, CoverageGap, Judged, Outcome, Standing, Verdict};
