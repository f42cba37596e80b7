//! All that depends on the inside of glibc, but for the layout of its `link_map`.
//!
//! Nothing here goes by glibc's version number. Each layout is tested before it is relied on, and
//! each module says what happens when the test fails. `docs/platforms.md` lists them all.

pub mod code;
pub mod malloc;
pub mod streams;
pub mod syscalls;
pub mod threads;
pub mod tls;

use crate::sys::elf::Definition;
use crate::sys::loader;
use std::ffi::CStr;

/// For start-up, before there is a second thread.
pub fn start() {
    code::start();
    malloc::start();
    streams::start();
    tls::start();
    threads::start();
}

/// The executable may have its own copy of one of libc's variables, which libc then uses.
fn variable(name: &CStr) -> Option<Definition> {
    loader::objects().find_map(|object| object.find(name))
}
