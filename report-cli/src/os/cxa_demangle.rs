//! libstdc++'s demangler, opened at run time so that `report-cli` does not depend on it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

type Demangler =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

static DEMANGLER: LazyLock<Option<Demangler>> = LazyLock::new(|| {
    // SAFETY: both names are C strings, the library stays loaded, and the C++ ABI fixes the
    // function's signature.
    unsafe {
        let library = libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, c"__cxa_demangle".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Demangler>>(function)
    }
});

/// Returns nothing if libstdc++ is absent or does not understand the name.
pub fn demangle(mangled: &str) -> Option<String> {
    let demangler = (*DEMANGLER)?;
    let mangled = CString::new(mangled).ok()?;
    // SAFETY: given no buffer, the function returns null or a C string from `malloc`.
    unsafe {
        let text = demangler(mangled.as_ptr(), null_mut(), null_mut(), &mut 0);
        if text.is_null() {
            return None;
        }
        let name = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        Some(name)
    }
}
