//! The arguments and the environment that the process started with. May run inside malloc and
//! before libc is initialised.

use std::ffi::{CStr, c_char};

unsafe extern "C" {
    static __libc_stack_end: *const usize;
    static environ: *const *const c_char;
}

/// The main thread's first stack pointer. The arguments and the environment lie above it.
pub fn main_stack_top() -> usize {
    // SAFETY: the loader sets it once, first of all.
    unsafe { __libc_stack_end as usize }
}

/// # Safety
/// `list` must be a null-terminated array of strings that nothing is changing.
unsafe fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the caller's promise.
    let pointers = (0..).map(move |index| unsafe { *list.add(index) });
    let pointers = pointers.take_while(|pointer| !pointer.is_null());
    // SAFETY: the caller's promise.
    pointers.map(|pointer| unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// For start-up only, before the program can overwrite them.
pub fn arguments() -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: the kernel puts the count and then the array at the top of the stack.
    unsafe { strings(__libc_stack_end.add(1).cast()) }
}

/// For start-up only. `getenv` does not work that early, as libc has yet to set `environ`.
pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    // SAFETY: the kernel puts the environment right after the arguments' terminator.
    let mut entries = unsafe {
        let initial = __libc_stack_end.add(*__libc_stack_end + 2).cast();
        strings(if environ.is_null() { initial } else { environ })
    };
    entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix(b"="))
}
