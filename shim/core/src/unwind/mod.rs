//! From a hook's caller to its stored stack. May run inside malloc and in a signal handler.
//!
//! A stack that has been seen before is recognised by [`depot::recall`] without being walked.
//! A new one is walked by cached rules, or with every register where a frame needs that.

mod age;
pub mod budget;
mod cfi;
pub mod depot;
mod fold;
pub mod full_walk;
mod index;
pub mod jit;
pub mod modules;
mod node;
mod quick_walk;
pub mod recursion;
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
use age::Age;
use leakshim_schema::settings::Unwinder;
use side_stack::SideStack;
use trace::Trace;

/// What a thread needs in order to walk its stack. All zeroes are a valid one.
#[repr(C)]
pub struct Workspace {
    side_stack: SideStack,
    trace: Trace,
    chain: fold::Chain,
}

/// This layer's locks, outermost first.
pub fn locks() -> [&'static RawLock; 4] {
    [scopes::lock(), jit::lock(), modules::lock(), depot::lock()]
}

/// The same as [`capture`] if the stack's recursion is to be [folded](fold), and otherwise `None`.
#[inline(always)]
pub fn capture_folded(
    function: &'static EntryPoint,
    caller: Caller,
    stack: Span,
    workspace: &mut Workspace,
) -> Option<&'static depot::Node> {
    lock::may_record().then_some(())?;
    fold::capture(
        function,
        caller,
        stack,
        &mut workspace.chain,
        &mut workspace.side_stack,
    )
}

/// A stack of which only the innermost caller is known.
pub fn of_one_caller(function: &'static EntryPoint, return_address: usize) -> SiteId {
    let node = lock::may_record().then(|| {
        modules::note_at(return_address);
        depot::store_list(function, return_address, std::iter::once(return_address))
    });
    node.flatten().map_or(SiteId::UNKNOWN, depot::Node::id)
}

/// Walks the stack of a call to `function`. `stack` is the thread's own, as far as it is known.
#[inline(never)]
pub fn capture(
    function: &'static EntryPoint,
    caller: Caller,
    stack: Span,
    Workspace {
        side_stack, trace, ..
    }: &mut Workspace,
) -> Option<&'static depot::Node> {
    lock::may_record().then_some(())?;
    let mut walk = |trace: &mut Trace| {
        let depth = budget::depth(caller.pc());
        if quick_walk::walk(caller, stack.clone(), depth, trace, side_stack).is_err() {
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

/// As [`capture`], but the stack has at most `depth` frames. It ends at the first for which `is_last`
/// says so, given the frames from the innermost on.
#[inline(never)]
pub fn capture_innermost(
    function: &'static EntryPoint,
    caller: Caller,
    stack: Span,
    (depth, is_last): (usize, impl FnMut(usize) -> bool),
    Workspace {
        side_stack, trace, ..
    }: &mut Workspace,
) -> Option<&'static depot::Node> {
    lock::may_record().then_some(())?;
    let depth = depth.min(budget::depth(caller.pc()));
    if quick_walk::walk(caller, stack.clone(), depth, trace, side_stack).is_err() {
        full_walk::walk(caller, stack, trace, side_stack);
    }
    let last = trace.return_addresses().position(is_last);
    trace.truncate(last.map_or(depth, |last| depth.min(last + 1)));
    depot::store_as(function, caller, depot::Extent::Innermost, trace)
}

/// Drops all that is known about code which is going away, as other code may take its place.
fn forget_code(code: Span, since: Age) {
    rules::forget(code.clone(), since.rules);
    depot::forget(code, since.first_site);
}

/// The loader is freeing `block`. If that is a module's `link_map`, the module has been unloaded,
/// whether by the program's `dlclose` or by libc's own.
pub fn loader_frees(block: usize) {
    loader::forget(block);
    if let Some(module) = lock::may_lock().then(|| modules::unload(block)).flatten() {
        forget_code(module.span.clone(), module.age);
    }
}

/// The program is withdrawing the unwind tables that it registered at `section`.
pub fn deregister(section: usize) {
    if let Some(code) = lock::may_lock().then(|| jit::deregister(section)).flatten() {
        forget_code(code, Age::OLDEST);
    }
}
