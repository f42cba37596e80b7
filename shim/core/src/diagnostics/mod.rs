//! The opt-in features: growth, holders, the free that lost a block, and soft limits. Each hears of
//! blocks as a watcher, so a program that uses none of them pays nothing.

pub mod collector;
pub mod diagnosis;
pub mod growth;
pub mod holders;
pub mod last_holder;
