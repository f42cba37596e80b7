//! Where threads' stacks are. glibc keeps a finished thread's stack mapped for reuse, and the
//! pointers left in it must not hold blocks. Runs in the thread hooks, never inside malloc.

use super::thread::Thread;
use crate::glibc::{startup, threads};
use crate::sys::lock::{self, Lock, RawLock};
use crate::sys::{Span, kernel};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Origin {
    /// The kernel's, for the main thread.
    Main,
    /// One that glibc has mapped.
    Mapped,
    /// The program's own memory, which it may reuse when the thread is gone.
    Provided,
}

#[derive(Clone)]
pub struct Stack {
    pub origin: Origin,
    /// No lower than the real start. glibc may hand out a larger stack than was asked for.
    pub span: Span,
    /// The thread's argument, which glibc would have kept in the TCB.
    pub argument: usize,
    /// Covers every coroutine or signal stack that the program has placed inside this one.
    pub nested: Span,
    /// A device's driver, or a library of its vendor's, started the thread.
    pub is_drivers: bool,
}

/// A thread that has been asked for and has not begun to run.
#[derive(Clone, Copy)]
pub struct NewThread {
    pub routine: usize,
    pub argument: usize,
    pub size: usize,
    /// Where the stack starts, if the program provides it. Otherwise it is no such address.
    pub start: usize,
    pub is_drivers: bool,
    /// The thread can be joined, and has yet to be entered in [`Registry::joinable`].
    pub is_joinable: bool,
}

#[derive(Clone)]
pub struct Registry {
    /// By TCB. A finished thread stays until another takes its place.
    pub stacks: BTreeMap<usize, Stack>,
    /// Threads whose result the program can still fetch, each with the ticket that [`announce`] gave it.
    pub joinable: BTreeMap<usize, usize>,
    pub starting: BTreeMap<usize, NewThread>,
    tickets_issued: usize,
}

static REGISTRY: Lock<Registry> = Lock::new(Registry {
    stacks: BTreeMap::new(),
    joinable: BTreeMap::new(),
    starting: BTreeMap::new(),
    tickets_issued: 0,
});

pub fn lock() -> &'static RawLock {
    REGISTRY.raw()
}

fn enter(registry: &mut Registry, origin: Origin, span: Span, argument: usize, is_drivers: bool) {
    if let Some(thread) = Thread::current_or_new() {
        thread.set_stack(span.clone());
    }
    let stack = Stack {
        origin,
        span,
        argument,
        nested: 0..0,
        is_drivers,
    };
    registry.stacks.insert(threads::current(), stack);
}

pub fn enter_main_thread() {
    let top = startup::main_stack_top();
    let size = kernel::limits(libc::RLIMIT_STACK)[0].min(1 << 30);
    enter(
        &mut REGISTRY.lock(),
        Origin::Main,
        top.saturating_sub(size)..top,
        0,
        false,
    );
}

/// Returns the ticket that the new thread hands to [`enter_new_thread`].
pub fn announce(new_thread: NewThread) -> usize {
    let mut registry = REGISTRY.lock();
    registry.tickets_issued += 1;
    let ticket = registry.tickets_issued;
    registry.starting.insert(ticket, new_thread);
    ticket
}

pub fn cancel(ticket: usize) {
    REGISTRY.lock().starting.remove(&ticket);
}

/// The first thing that a new thread does.
pub fn enter_new_thread(ticket: usize) -> NewThread {
    let mut registry = REGISTRY.lock();
    let new_thread = registry
        .starting
        .remove(&ticket)
        .expect("the thread was announced");
    // The TCB lies at the top of the stack.
    let top = threads::current();
    let (origin, start) =
        match (new_thread.start..new_thread.start.saturating_add(new_thread.size)).contains(&top) {
            true => (Origin::Provided, new_thread.start),
            false => (
                Origin::Mapped,
                threads::highest_top(top).saturating_sub(new_thread.size),
            ),
        };
    if new_thread.is_joinable {
        registry.joinable.insert(top, ticket);
    }
    enter(
        &mut registry,
        origin,
        start..top,
        new_thread.argument,
        new_thread.is_drivers,
    );
    new_thread
}

/// `pthread_create` has succeeded. `handle` is asked only if the new thread has yet to begin, as it
/// may free the place that its handle was written to.
pub fn confirm(ticket: usize, handle: impl FnOnce() -> usize) {
    let registry = &mut *REGISTRY.lock();
    if let Some(new_thread) = registry.starting.get_mut(&ticket)
        && std::mem::take(&mut new_thread.is_joinable)
    {
        registry.joinable.insert(handle(), ticket);
    }
}

/// The ticket of a thread that can be joined.
pub fn ticket_of(thread: usize) -> Option<usize> {
    lock::may_lock().then(|| REGISTRY.lock().joinable.get(&thread).copied())?
}

/// The thread has been joined or detached. A new one may have its handle by now.
pub fn release_result(thread: usize, ticket: usize) {
    let mut registry = REGISTRY.lock();
    if registry.joinable.get(&thread) == Some(&ticket) {
        registry.joinable.remove(&thread);
    }
}

/// The program is going to run on `span`. If that lies inside this thread's stack, the stack
/// pointer no longer shows where the live frames end.
pub fn note_nested(span: Span) {
    let is_inside = Thread::current().is_some_and(|thread| thread.stack().contains(&span.start));
    if is_inside
        && lock::may_lock()
        && let Some(Stack { nested, .. }) = REGISTRY.lock().stacks.get_mut(&threads::current())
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
        .retain(|&thread, _| thread == threads::current());
    registry.starting.clear();
}

/// For a check. `None` if it could not freeze the list.
pub fn snapshot() -> Option<Registry> {
    REGISTRY.frozen().map(|registry| registry.clone())
}
