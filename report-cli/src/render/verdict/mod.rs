//! The gate's verdict, in each of its formats.

mod details;
pub mod github;
pub mod json;
pub mod junit;
mod presentation;
pub mod sarif;
mod sources;
pub mod text;
pub mod wording;

pub use presentation::Presentation;
