//! Follows what is live, by site and over time, and judges which sites keep growing.
//!
//! Time is the number of allocations so far, which is the same on every run of a program and stands
//! still while it idles.

mod history;
pub mod pressure;
pub mod sites;
pub mod stamp;
pub mod timeline;
pub mod totals;
mod trend;
pub mod verdict;
pub mod watcher;
