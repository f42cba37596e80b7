//! Which code is glibc's, and where a few of its functions are. Reading it may run anywhere.

use super::loader;
use crate::sys::Span;
use crate::sys::elf::Object;
use once_cell::race::OnceBox;
use std::ffi::CStr;

/// Until glibc 2.34 these held threads, timers and `dlopen`. They have been empty since.
const COMPANIONS: [&str; 4] = ["libpthread.so.0", "libdl.so.2", "librt.so.1", "libanl.so.1"];

#[derive(Default)]
struct Code {
    libc: Span,
    string_copiers: Vec<Span>,
    locale_loaders: Vec<Span>,
    abort: Vec<Span>,
    exits: Vec<Span>,
}

static CODE: OnceBox<Code> = OnceBox::new();

/// Whether this is `libc.so` itself, whatever its file is called.
pub fn is_main_library(object: &Object) -> bool {
    object.find(c"gnu_get_libc_version").is_some()
}

pub fn is_companion(object: &Object) -> bool {
    let name = object.file_name();
    COMPANIONS.iter().any(|known| known.as_bytes() == name)
}

pub fn main_library() -> Option<&'static Object> {
    loader::objects().find(|object| is_main_library(object))
}

pub(super) fn start() {
    let Some(libc) = main_library() else { return };
    let functions = |names: &[&CStr]| {
        let found = names.iter().filter_map(|name| libc.find(name));
        found.map(|function| function.span()).collect()
    };
    let _ = CODE.set(Box::new(Code {
        libc: libc.span.clone(),
        string_copiers: functions(&[c"strdup", c"strndup", c"wcsdup"]),
        locale_loaders: functions(&[c"setlocale", c"newlocale", c"iconv_open"]),
        abort: functions(&[c"abort"]),
        exits: functions(&[c"exit", c"quick_exit"]),
    }));
}

/// The addresses of `libc.so` alone, which has malloc's data.
pub fn main_library_span() -> Span {
    CODE.get().map_or(0..0, |code| code.libc.clone())
}

/// Whether `address` lies in libc or in one of its companions.
pub fn contains(address: usize) -> bool {
    main_library_span().contains(&address) || loader::locate(address).is_some_and(is_companion)
}

fn is_among(address: usize, functions: impl FnOnce(&Code) -> &[Span]) -> bool {
    let functions = CODE.get().map(functions).unwrap_or_default();
    functions.iter().any(|code| code.contains(&address))
}

pub fn is_string_copier(address: usize) -> bool {
    is_among(address, |code| &code.string_copiers)
}

pub fn is_locale_loader(address: usize) -> bool {
    is_among(address, |code| &code.locale_loaders)
}

pub fn is_abort(address: usize) -> bool {
    is_among(address, |code| &code.abort)
}

/// Whether `address` lies in `exit` or `quick_exit`.
pub fn is_exit(address: usize) -> bool {
    is_among(address, |code| &code.exits)
}
