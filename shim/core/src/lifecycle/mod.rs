//! The life of the process as the shim sees it: start-up, forks, signals and the end.

pub mod check;
mod check_signal;
pub mod diagnostics;
pub mod exit;
pub mod fatal_signals;
pub mod fork;
mod locks;
pub mod marks;
pub mod operators;
pub mod process;
pub mod python;
mod request_counts;
mod requester;
pub mod requests;
pub mod sanitizer;
mod soft_max;
mod start;
mod stopped_run;
mod struck;
pub mod totals;
mod turn;
pub mod usage;
pub mod valgrind;

pub use start::{is_in_charge, start};
