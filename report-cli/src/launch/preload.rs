//! The colon-separated lists that the loader and the sanitizers read from the environment.

use super::library;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

fn joined(items: impl Iterator<Item = OsString>) -> OsString {
    items.collect::<Vec<_>>().join(OsStr::new(":"))
}

/// The entries of the user's own `LD_PRELOAD`.
pub fn preloaded_by_user() -> Vec<OsString> {
    let list = env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = list.as_bytes().split(|byte| b": ".contains(byte));
    let entries = entries.filter(|entry| !entry.is_empty());
    entries
        .map(|entry| OsStr::from_bytes(entry).to_owned())
        .collect()
}

/// Ours first, so that it sees each call before any allocator that the user preloads.
pub fn preload_list(library: &Path) -> OsString {
    let is_another_copy = |entry: &OsString| Path::new(entry).ends_with(library::FILE_NAME);
    let others = preloaded_by_user()
        .into_iter()
        .filter(|entry| !is_another_copy(entry));
    joined(std::iter::once(library.into()).chain(others))
}

/// Without this option, a descendant built with ASan refuses to start behind a preloaded library.
pub fn asan_options() -> OsString {
    let ours = std::iter::once("verify_asan_link_order=0".into());
    joined(ours.chain(env::var_os("ASAN_OPTIONS")))
}
