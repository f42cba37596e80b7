//! All that depends on the inside of glibc: its loader, its malloc, its threads and its exit.
//!
//! Nothing here goes by glibc's version number. Each layout is tested before it is relied on, and
//! each module says what happens when the test fails. `docs/platforms.md` lists them all.

pub mod code;
pub mod free_chunks;
pub mod handlers;
pub mod link_map;
pub mod loader;
pub mod malloc;
pub mod next;
pub mod startup;
pub mod streams;
pub mod threads;
pub mod tls;

/// For start-up, before there is a second thread.
pub fn start() {
    code::start();
    malloc::start();
    streams::start();
    tls::start();
    threads::start();
}
