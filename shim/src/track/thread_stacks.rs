//! Where threads' stacks are. glibc keeps a finished thread's stack mapped for reuse, and the
//! pointers left in it must not hold blocks. Runs in the thread hooks, never inside malloc.

use super::thread::Thread;
use crate::sys::arch::{PAGE, thread_pointer};
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::{Span, kernel, loader};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Origin {
    /// The kernel's, for the main thread.
    Main,
    /// glibc's, with a guard page that shows where it begins.
    Guarded,
    /// glibc's, without one.
    Unguarded,
    /// The program's own memory, which it may reuse when the thread is gone.
    Provided,
}

#[derive(Clone)]
pub struct Stack {
    pub origin: Origin,
    /// No lower than the real start. glibc may hand out a larger stack than was asked for.
    pub span: Span,
    /// The thread's argument, which glibc would have kept in the control block.
    pub argument: usize,
    /// Covers every coroutine or signal stack that the program has placed inside this one.
    pub nested: Span,
    /// The CUDA driver or one of NVIDIA's libraries started the thread.
    pub is_nvidias: bool,
}

/// A thread that has been asked for and has not begun to run.
#[derive(Clone, Copy)]
pub struct Launch {
    pub routine: usize,
    pub argument: usize,
    pub origin: Origin,
    pub size: usize,
    /// Where a provided stack starts.
    pub start: usize,
    pub is_nvidias: bool,
}

#[derive(Clone)]
pub struct Registry {
    /// By thread pointer. A finished thread stays until another takes its place.
    pub stacks: BTreeMap<usize, Stack>,
    /// Threads whose result the program can still fetch.
    pub joinable: BTreeSet<usize>,
    pub launches: BTreeMap<usize, Launch>,
    tickets_issued: usize,
}

static REGISTRY: Lock<Registry> = Lock::new(Registry {
    stacks: BTreeMap::new(),
    joinable: BTreeSet::new(),
    launches: BTreeMap::new(),
    tickets_issued: 0,
});

pub fn lock() -> &'static RawLock {
    REGISTRY.raw()
}

fn enter(registry: &mut Registry, origin: Origin, span: Span, argument: usize, is_nvidias: bool) {
    if let Some(thread) = Thread::current_or_new() {
        thread.set_stack(span.clone());
    }
    let stack = Stack {
        origin,
        span,
        argument,
        nested: 0..0,
        is_nvidias,
    };
    registry.stacks.insert(thread_pointer(), stack);
}

pub fn enter_main_thread() {
    let top = loader::main_stack_top();
    let size = kernel::limits(libc::RLIMIT_STACK)[0].min(1 << 30);
    enter(
        &mut REGISTRY.lock(),
        Origin::Main,
        top.saturating_sub(size)..top,
        0,
        false,
    );
}

/// Returns the ticket that the new thread hands to [`enter_launched`].
pub fn announce(launch: Launch) -> usize {
    let mut registry = REGISTRY.lock();
    registry.tickets_issued += 1;
    let ticket = registry.tickets_issued;
    registry.launches.insert(ticket, launch);
    ticket
}

pub fn cancel(ticket: usize) {
    REGISTRY.lock().launches.remove(&ticket);
}

/// The first thing that a new thread does.
pub fn enter_launched(ticket: usize) -> Launch {
    let mut registry = REGISTRY.lock();
    let launch = registry
        .launches
        .remove(&ticket)
        .expect("the thread was announced");
    // The control block lies at the top of the stack, and is smaller than a page.
    let top = thread_pointer();
    let start = match launch.origin {
        Origin::Provided => launch.start,
        _ => (top + PAGE).saturating_sub(launch.size),
    };
    enter(
        &mut registry,
        launch.origin,
        start..top,
        launch.argument,
        launch.is_nvidias,
    );
    launch
}

pub fn set_joinable(thread: usize, joinable: bool) {
    if lock::may_record() {
        let mut registry = REGISTRY.lock();
        match joinable {
            true => registry.joinable.insert(thread),
            false => registry.joinable.remove(&thread),
        };
    }
}

/// The program is going to run on `span`. If that lies inside this thread's stack, the stack
/// pointer no longer shows where the live frames end.
pub fn note_nested(span: Span) {
    let is_inside = Thread::current().is_some_and(|thread| thread.stack().contains(&span.start));
    if is_inside
        && lock::may_lock()
        && let Some(Stack { nested, .. }) = REGISTRY.lock().stacks.get_mut(&thread_pointer())
    {
        let known = if nested.end == 0 { &span } else { &*nested };
        *nested = known.start.min(span.start)..known.end.max(span.end);
    }
}

/// In the child of a process that had other threads: their stacks become plain memory, since
/// objects on them may still be in use.
pub fn keep_only_current() {
    let mut registry = REGISTRY.lock();
    registry
        .stacks
        .retain(|&thread, _| thread == thread_pointer());
    registry.launches.clear();
}

/// For a check. `None` if it could not freeze the list.
pub fn snapshot() -> Option<Registry> {
    REGISTRY.frozen().map(|registry| registry.clone())
}
