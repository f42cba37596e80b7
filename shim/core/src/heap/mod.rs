//! The program's host blocks: serving each call, and the record of every live block.

pub mod alias;
mod block;
mod directory;
mod forwarded;
mod freed_by;
mod granule;
pub mod guards;
pub mod host;
pub mod host_usage;
pub mod hot;
pub mod ignored;
pub mod invalid;
pub mod mismatched;
pub mod records;
mod request;
pub mod resizing;
pub mod scoped;
pub mod slot;
pub mod table;

pub use block::{Block, Family, is_cookie_size};
pub use request::Request;
