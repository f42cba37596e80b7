//! The CUDA driver's functions, by every route. Never runs inside malloc, except for [`exports`].
//!
//! [`table`] has a row for each function, and all of them come through [`dispatch`]. The driver's
//! result is the program's, and only [`guarded`] ever changes an argument.

mod action;
mod arrays;
mod contexts;
pub mod dispatch;
mod entry;
pub(super) mod exports;
mod graphs;
mod guarded;
mod handles;
pub(super) mod lookup;
mod memory;
mod pools;
mod request;
mod routes;
mod sizes;
pub mod table;

pub use routes::NUMBERED_STUBS;
