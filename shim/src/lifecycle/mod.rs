//! The life of the process as the shim sees it: start-up, forks, signals and the end.

pub mod check;
pub mod exit;
pub mod fatal_signals;
pub mod fork;
pub mod operators;
pub mod process;
mod start;

pub use start::start;
