//! The leak check itself: stop the threads, find the roots, and give every block a verdict.
//!
//! All of it runs inside a check, on the check's own stack and heap, and must never wait for
//! anything that a stopped thread may hold.

mod blank;
pub mod blocks;
pub mod classify;
pub mod damage;
mod filter;
mod find_roots;
mod flood_fill;
mod heaps;
pub mod heuristics;
pub mod ignored;
pub mod left_behind;
pub mod lost;
pub mod pools;
pub mod process_memory;
pub mod python;
mod references;
pub mod resident;
pub mod resources;
pub mod roots;
pub mod sites;
mod stacks;
pub mod stop;
mod subject;
pub mod system;
pub mod tally;
pub mod tracer;
pub mod vendors;
mod written;

pub use references::References;
pub use subject::{Subject, read_mappings};
