//! Reads dumps, and refuses files that are not sound ones.

mod file;
mod folder;
mod parse;
mod validate;

pub use file::MAX_BYTES;
pub use folder::{expand_folders, is_dump};
pub use parse::{dump, parse};
