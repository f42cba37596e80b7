//! libgcc's calls for registering the unwind tables of generated code. Never runs inside malloc.

use crate::glibc::next::Next;
use crate::sys::arch::Call;
use crate::sys::lock;
use crate::unwind::{self, jit};

macro_rules! observe {
    ($($symbol:ident => $action:ident),*) => {$(
        pub unsafe extern "C" fn $symbol(call: &mut Call) -> usize {
            static NEXT: Next = Next::named(concat!(stringify!($symbol), "\0"));
            if call.arguments[0] != 0 {
                // SAFETY: libgcc asks the same of the program.
                unsafe { $action(call.arguments[0]) };
            }
            NEXT.address()
        }
    )*};
}

observe!(__register_frame => register, __register_frame_info => register,
    __deregister_frame => deregister, __deregister_frame_info => deregister);

unsafe fn register(section: usize) {
    if lock::may_record() {
        // SAFETY: the caller's promise.
        unsafe { jit::register(section) };
    }
}

unsafe fn deregister(section: usize) {
    unwind::deregister(section);
}
