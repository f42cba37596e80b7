//! From a hook's caller to its stored stack. May run inside malloc and in a signal handler.
//!
//! A stack that has been seen before is recognised by [`depot::recall`] without being walked.
//! A new one is walked by cached rules, or with every register where a frame needs that.

pub mod budget;
mod cfi;
pub mod depot;
pub mod full_walk;
mod index;
pub mod jit;
pub mod modules;
mod node;
mod quick_walk;
mod reference;
mod rules;
pub mod scopes;
mod side_stack;
mod site;
mod stack_reader;
mod trace;

pub use reference::verification;
pub use site::{EntryPoint, ScopeId, SiteId};

use crate::config;
use crate::glibc::loader;
use crate::sys::arch::Caller;
use crate::sys::lock::{self, RawLock};
use crate::sys::{Span, kernel};
use leakshim_schema::settings::Unwinder;
use side_stack::SideStack;
use trace::Trace;

/// What a thread needs in order to walk its stack. All zeroes are a valid one.
#[repr(C)]
pub struct Workspace {
    side_stack: SideStack,
    trace: Trace,
}

/// This layer's locks, outermost first.
pub fn locks() -> [&'static RawLock; 4] {
    [scopes::lock(), jit::lock(), modules::lock(), depot::lock()]
}

/// Walks the stack of a call to `function`. `stack` is the thread's own, as far as it is known.
#[inline(never)]
pub fn capture(
    function: &'static EntryPoint,
    caller: Caller,
    stack: Span,
    Workspace { side_stack, trace }: &mut Workspace,
) -> Option<&'static depot::Node> {
    lock::may_record().then_some(())?;
    let mut walk = |trace: &mut Trace| {
        if quick_walk::walk(caller, stack.clone(), trace, side_stack).is_err() {
            full_walk::walk(caller, stack.clone(), trace, side_stack);
        }
    };
    let unwinder = config::get().unwinder;
    if unwinder == Unwinder::Fast || !reference::is_usable_from(caller) {
        walk(trace);
        return depot::store(function, caller, trace);
    }
    if unwinder == Unwinder::Reference {
        kernel::keeping_errno(|| reference::walk(caller, trace));
        return depot::store(function, caller, trace);
    }
    let mut certain_frames = usize::MAX;
    let node = depot::recall(function, caller).or_else(|| {
        walk(trace);
        certain_frames = trace.frames_before_guess;
        depot::store(function, caller, trace)
    })?;
    kernel::keeping_errno(|| reference::verify(node, certain_frames, caller, trace));
    Some(node)
}

/// Drops all that is known about code which is going away, as other code may take its place.
fn forget_code(code: Span) {
    rules::forget(code.clone());
    depot::forget(code);
}

/// The loader is freeing `block`. If that is a module's `link_map`, the module has been unloaded,
/// whether by the program's `dlclose` or by libc's own.
pub fn loader_frees(block: usize) {
    loader::forget(block);
    if let Some(code) = lock::may_lock().then(|| modules::unload(block)).flatten() {
        forget_code(code);
    }
}

/// The program is withdrawing the unwind tables that it registered at `section`.
pub fn deregister(section: usize) {
    if let Some(code) = lock::may_lock().then(|| jit::deregister(section)).flatten() {
        forget_code(code);
    }
}
