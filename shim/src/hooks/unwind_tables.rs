//! libgcc's calls for registering the unwind tables of generated code. Never runs inside malloc.

use crate::sys::arch::{Call, export_observed};
use crate::sys::lock;
use crate::sys::next::Next;
use crate::unwind::{self, jit};

macro_rules! observe {
    ($($symbol:literal => $action:ident),*) => {$(
        const _: () = {
            static NEXT: Next = Next::named(concat!($symbol, "\0"));
            unsafe extern "C" fn observer(call: &mut Call) -> usize {
                if call.arguments[0] != 0 {
                    // SAFETY: libgcc asks the same of the program.
                    unsafe { $action(call.arguments[0]) };
                }
                NEXT.address()
            }
            export_observed!($symbol, observer);
        };
    )*};
}

observe!("__register_frame" => register, "__register_frame_info" => register,
    "__deregister_frame" => deregister, "__deregister_frame_info" => deregister);

unsafe fn register(section: usize) {
    if lock::may_record() {
        // SAFETY: the caller's promise.
        unsafe { jit::register(section) };
    }
}

unsafe fn deregister(section: usize) {
    unwind::deregister(section);
}
