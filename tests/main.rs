//! The integration tests: one module per topic, all running the release-built library.

mod cli;
mod stand_in_driver;
mod support;
