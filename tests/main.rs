//! The integration tests: one module per topic, all running the release-built library.

mod cli;
mod support;
