//! What happens to blocks of any kind, and who hears of it: watchers, the list of errors, and the
//! program's own callbacks.

pub mod callbacks;
mod error;
pub mod error_handler;
pub mod errors;
pub mod usage;
pub mod visitors;
pub mod watchers;

pub use error::Error;
