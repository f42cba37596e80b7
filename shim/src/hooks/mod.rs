//! The exports. Each starts the shim if need be, and forwards to the layers below.

mod api;
mod context;
mod cuda;
mod cxx;
mod dl;
mod exec;
mod leaving;
mod lsan;
mod malloc;
mod mapping;
mod process;
mod signal;
mod thread;
mod unwind_tables;

use crate::sys::next::Next;

/// Every libc function that the shim stands in front of.
fn libc_functions() -> impl Iterator<Item = &'static Next> {
    let groups = [
        leaving::NEXT,
        malloc::NEXT,
        mapping::NEXT,
        process::NEXT,
        signal::NEXT,
        thread::NEXT,
        context::NEXT,
        dl::NEXT,
        exec::NEXT,
    ];
    groups.into_iter().flatten().copied()
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        crate::lifecycle::start();
        cuda::exports::unbind_start_up_references();
        // A signal handler or a forked child must not be the first to look one up.
        for function in libc_functions() {
            function.find();
        }
        crate::lifecycle::sanitizer::start();
    }
    construct
};
