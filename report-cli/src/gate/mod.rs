//! The CI gate: applies baselines, budgets and rules to reports. [`Verdict`] is the place to start.

mod baseline;
mod budgets;
mod fold;
mod pairing;
mod rules;
mod signature;
mod verdict;

pub use baseline::Baseline;
pub use fold::merged;
pub use rules::Rules;
pub use signature::fault_name;
pub use verdict::{
    BaselineState, Budget, CoverageGap, Evidence, Finding, Outcome, Standing, Verdict,
};
