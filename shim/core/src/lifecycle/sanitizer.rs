//! What a program that was written for LeakSanitizer defines for it. Gathered in the constructor;
//! reading it may run anywhere.

use crate::config;
use crate::glibc::loader;
use once_cell::race::OnceBox;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

struct Definitions {
    is_turned_off: Option<extern "C" fn() -> c_int>,
    suppressions: Option<String>,
}

static DEFINITIONS: OnceBox<Definitions> = OnceBox::new();

/// The suppressions are asked for now, as LeakSanitizer may: at the end, the program's statics are
/// gone and its heap may be locked.
pub fn start() {
    if config::get().has_sanitizer {
        return;
    }
    // A library that the shim was loaded with is never unloaded.
    let function = |name| {
        let found = loader::objects().find_map(|object| object.find(name));
        let found = found.filter(|found| found.is_function());
        found.map_or(0, |found| found.address())
    };
    type Suppressions = Option<extern "C" fn() -> *const c_char>;
    // SAFETY: `lsan_interface.h` gives the functions these types, and the text is terminated.
    let definitions = unsafe {
        let text = transmute::<usize, Suppressions>(function(c"__lsan_default_suppressions"));
        let text = text.map(|get| get()).filter(|text| !text.is_null());
        Definitions {
            is_turned_off: transmute::<usize, Option<extern "C" fn() -> c_int>>(function(
                c"__lsan_is_turned_off",
            )),
            suppressions: text.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()),
        }
    };
    let _ = DEFINITIONS.set(Box::new(definitions));
}

/// Calls the program.
pub fn is_turned_off() -> bool {
    let function = DEFINITIONS.get().and_then(|found| found.is_turned_off);
    function.is_some_and(|ask| ask() != 0)
}

pub fn suppressions() -> Option<String> {
    DEFINITIONS.get()?.suppressions.clone()
}
