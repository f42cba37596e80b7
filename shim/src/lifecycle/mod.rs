//! The life of the process as the shim sees it: start-up, forks, signals and the end.

#[allow(dead_code)]
pub mod check;
pub mod exit;
pub mod fatal_signals;
pub mod fork;
mod inspector;
pub mod marks;
pub mod operators;
pub mod process;
#[allow(dead_code)]
mod requester;
pub mod sanitizer;
mod start;
pub mod totals;

pub use start::start;
