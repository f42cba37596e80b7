//! What the shim keeps for each thread, and where threads' stacks are.

pub mod thread;
pub mod thread_stacks;
