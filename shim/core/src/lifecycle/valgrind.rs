//! Keeps the shim out of Valgrind's way. Memcheck replaces the allocator, so the shim would see no
//! block and call the program clean. Valgrind in turn would report on the shim's own memory.
//! Never runs inside malloc, other than at start-up.

use crate::config;
use crate::gaps::Gap;
use crate::glibc::loader;
use crate::sys::stderr::Line;

const LAUNCHER: &str = "VALGRIND_LAUNCHER=";
/// These leave the allocator alone. Under bare `LD_PRELOAD` the shim stays, so that it can be profiled.
pub const PROFILERS: [&str; 6] = [
    "/callgrind-amd64-linux",
    "/cachegrind-amd64-linux",
    "/none-amd64-linux",
    "/callgrind-arm64-linux",
    "/cachegrind-arm64-linux",
    "/none-arm64-linux",
];
const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// Whether Valgrind runs this program with the shim in it all the same, as when the program is
/// linked to the shim. There must be no check then. For start-up only.
pub fn stands_aside() -> bool {
    // Only the tools that replace the allocator have a library beside the core's.
    let is_tools =
        |name: &[u8]| name.starts_with(b"vgpreload_") && !name.starts_with(b"vgpreload_core-");
    let is_inside = loader::objects().any(|object| is_tools(object.file_name()));
    if is_inside {
        say_so();
    } else if loader::objects().any(|object| object.file_name().starts_with(b"vgpreload_")) {
        Gap::UnderValgrind.open();
    }
    is_inside
}

/// `report-cli` asks for quiet, and names the cause itself.
fn say_so() {
    if !config::get().quiet {
        Line::new(format_args!("no dump: the program runs under Valgrind")).print();
    }
}

/// Takes the shim out of an `LD_PRELOAD` among the variables with which Valgrind's launcher starts
/// a tool. Gives a lasting array for `execve`, or `None` if the caller is no launcher.
pub fn environment_for_tool(
    variables: impl Iterator<Item = impl Iterator<Item = u8>> + Clone,
) -> Option<*const *const u8> {
    let mut starts = variables.clone().map(|it| it.take(LAUNCHER.len()));
    if !starts.any(|start| start.eq(LAUNCHER.bytes())) {
        return None;
    }
    say_so();
    let pointers = variables.map(Vec::from_iter).map(|variable| {
        let mut variable = match variable.strip_prefix(PRELOAD) {
            Some(list) => [PRELOAD, &without_shim(list)].concat(),
            None => variable,
        };
        variable.push(0);
        variable.leak().as_ptr()
    });
    let pointers: Vec<_> = pointers.chain([std::ptr::null()]).collect();
    Some(pointers.leak().as_ptr())
}

fn without_shim(list: &[u8]) -> Vec<u8> {
    let is_shim = |entry: &[u8]| {
        let name = entry.rsplit(|&byte| byte == b'/').next().unwrap_or(entry);
        name == loader::shim().file_name() || name.starts_with(b"libleakshim")
    };
    let entries = list.split(|byte| b": ".contains(byte));
    let others: Vec<_> = entries
        .filter(|it| !it.is_empty() && !is_shim(it))
        .collect();
    others.join(&b':')
}
