//! The `backtrace` crate's unwinder, which is libgcc's: the yardstick for ours. It may run inside
//! malloc, unless libgcc is the one that is allocating.

use super::depot::Node;
use super::modules;
use super::trace::Trace;
use crate::config;
use crate::glibc::loader;
use crate::sys::arch::{Caller, MAY_SIGN_RETURN_ADDRESSES};
use leakshim_schema::Verification;
use leakshim_schema::settings::Unwinder;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static STACKS: AtomicU64 = AtomicU64::new(0);
static DISAGREEMENTS: AtomicU64 = AtomicU64::new(0);

pub fn is_usable_from(caller: Caller) -> bool {
    // glibc 2.41 signs the return address of `_dl_tlsdesc_dynamic` with a stack pointer that is not
    // its CFA. libgcc then fails to authenticate it, and crashes.
    if MAY_SIGN_RETURN_ADDRESSES && loader::contains(caller.pc()) {
        return false;
    }
    // libgcc allocates while it holds the lock that its unwinder takes.
    let object = loader::locate(caller.pc());
    !object.is_some_and(|object| object.file_name().starts_with(b"libgcc_s.so"))
}

pub fn walk(caller: Caller, trace: &mut Trace) {
    trace.restart(caller, false);
    modules::note_at(caller.pc());
    let mut has_left_shim = false;
    let visit = |frame: &backtrace::Frame| {
        if !has_left_shim {
            has_left_shim = frame.sp() as usize > caller.base();
            return true;
        }
        let address = frame.ip() as usize;
        modules::note_at(address.wrapping_sub(1));
        trace.frame_count() < config::get().depth && trace.push_frame(0, address)
    };
    // SAFETY: libgcc's unwinder is thread-safe. The synchronised form only adds a global lock
    // and thread-local storage, neither of which may be used inside malloc.
    unsafe { backtrace::trace_unsynchronized(visit) };
}

/// Compares the first `certain_frames` of `stack` with the reference. Beyond those we followed
/// frame pointers, where the reference gives up.
pub fn verify(stack: &Node, certain_frames: usize, caller: Caller, scratch: &mut Trace) {
    walk(caller, scratch);
    let mut ours = stack.return_addresses();
    ours.truncate(certain_frames);
    // We store an interrupted instruction's address plus one, as if it were a return address.
    let same = |(ours, theirs): (&usize, usize)| *ours == theirs || *ours == theirs + 1;
    let mut pairs = ours.iter().zip(scratch.return_addresses());
    let agree = ours.len() == scratch.frame_count() && pairs.all(same);
    STACKS.fetch_add(1, Relaxed);
    DISAGREEMENTS.fetch_add((!agree).into(), Relaxed);
}

pub fn verification() -> Option<Verification> {
    (config::get().unwinder == Unwinder::Verify).then(|| Verification {
        stacks: STACKS.load(Relaxed),
        disagreements: DISAGREEMENTS.load(Relaxed),
    })
}
