//! One module for each subcommand.

pub mod diff;
pub mod gate;
pub mod help_files;
pub mod library;
pub mod run;
pub mod summarize;
pub mod valgrind;

/// The status of a command that could not do its job.
pub const FAILURE: u8 = 2;
