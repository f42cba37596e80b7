//! The program's host blocks: serving each call, and the record of every live block.

pub mod alias;
mod block;
mod granule;
pub mod host;
pub mod host_usage;
pub mod hot;
pub mod ignored;
pub mod mismatched;
mod request;
pub mod resizing;
pub mod scoped;
pub mod table;
mod warm_up;

pub use block::{Block, Family, is_cookie_size};
pub use request::Request;
