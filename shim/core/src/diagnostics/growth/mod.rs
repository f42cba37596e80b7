//! Follows what is live, by site and over time. `report-cli` judges from that what keeps growing,
//! since only it knows where one variable ends and the next begins.
//!
//! Time is the number of allocations so far, which is the same on every run of a program and stands
//! still while it idles.

pub mod clock;
mod drain;
mod history;
pub mod pressure;
pub mod sites;
mod succession;
pub mod survey;
pub mod timeline;
pub mod totals;
pub mod watcher;
mod windows;
