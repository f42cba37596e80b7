//! Runs a command under the shim, and gathers the dumps that it leaves.

mod blind_spot;
mod census;
mod dumps;
pub mod library;
mod listener;
mod preload;
mod run_folder;
mod settings;
mod spool;
mod start;
mod supervise;
mod watched;

pub use dumps::under as template_under;
pub use listener::Listener;
pub use settings::ShimSettings;
pub use supervise::{StartError, end_like};
pub use watched::{Descendants, Watched, run_and_read};
