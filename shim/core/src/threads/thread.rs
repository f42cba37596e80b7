//! Each thread's own state, which lets the hooks work without locks. May run anywhere.
//!
//! A state is never destroyed, since a thread allocates until its very last instruction. A new
//! thread takes over that of one which the kernel no longer knows.

use crate::allocator::quarantine::{self, Entry, Quarantine};
use crate::allocator::slabs::Cache;
use crate::allocator::{self, ALLOCATOR, Forwarding};
use crate::config;
use crate::python;
use crate::python::context::Context;
use crate::python::frames::Walker;
use crate::python::interpreter::{self, Interpreter};
use crate::sys::append_list::{AppendList, Link, Rotation};
use crate::sys::arch::Caller;
use crate::sys::kernel::{self, Errno};
use crate::sys::{Span, pages, signal, tls};
use crate::unwind::depot::Extent;
use crate::unwind::{self, EntryPoint, SiteId, Workspace, depot, scopes};
use leakshim_schema::BadPointer;
use leakshim_schema::settings::Unwinder;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// Lets the handler of a fatal signal run after a stack overflow. A handler of the program's that
/// asks for an alternate stack gets this one too, so it is generous; untouched, it costs nothing.
const SIGNAL_STACK: usize = 256 << 10;
/// Threads after these get an eighth of the default quarantine.
const WELL_SERVED_THREADS: usize = 32;

/// How many native callers a small Python object gets, and a block from the import of a library. The
/// second is enough for `report-cli` to tell a mismatched free from a replaced `operator new`.
const OBJECT_DEPTH: usize = 16;
const IMPORT_DEPTH: usize = 6;
/// How many of those may be the interpreter's. An extension's frame is seldom further out, and the
/// interpreter's parser alone has a million longer stacks.
const INTERPRETER_DEPTH: usize = 7;

/// Set in a thread's `folds` if the process has a Python interpreter.
const IN_PYTHON: usize = 1 << (usize::BITS - 1);

/// A number that one thread writes and others may read.
#[derive(Default)]
#[repr(transparent)]
pub struct RelaxedCell(AtomicUsize);

impl RelaxedCell {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: usize) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// A `free` of an unknown pointer, which the next allocator may be about to die of.
#[derive(Clone, Copy)]
pub struct DoubtfulFree {
    pub problem: BadPointer,
    pub address: usize,
    pub site: SiteId,
    /// The size and the site of the block that was last there.
    pub block: Option<(usize, SiteId)>,
    pub freed_at: Option<SiteId>,
}

#[repr(C, align(64))]
pub struct Thread {
    /// Blocks below this size may take the hot path. Zero while anything asks for more care.
    pub hot_limit: RelaxedCell,
    pub allocs: RelaxedCell,
    pub bytes_allocated: RelaxedCell,
    /// False if the user has asked that every block wait in the quarantine.
    pub frees_at_once: bool,
    /// How many of its latest stacks in a row were folded, plus [`IN_PYTHON`]. They share a word so
    /// that the hot path tests both at once.
    folds: Cell<usize>,
    pub quarantine: Quarantine<Forwarding>,
    pub doubtful_free: Cell<Option<DoubtfulFree>>,
    /// The address and size of a block that has no record while the allocator resizes it.
    pub resizing: [RelaxedCell; 2],
    /// Allocations, releases and host bytes that are yet to be added to the totals of `--growth`.
    pub pending_totals: [RelaxedCell; 3],
    /// The process id in the high half, and the thread id in the low half.
    owner: AtomicU64,
    stack: Cell<(usize, usize)>,
    pub signal_stack: Span,
    /// Stays borrowed if a signal handler allocates during a walk.
    workspace: RefCell<&'static mut Workspace>,
    pub python: &'static Walker,
    pub cache: Cache,
}

// SAFETY: other threads use only the atomic fields, `signal_stack`, the walker's flag and the quarantine's entries.
unsafe impl Sync for Thread {}

static THREADS: AppendList<Thread> = AppendList::new();
static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Where the search for an abandoned state goes on.
static CANDIDATES: Rotation<Thread> = Rotation::new();

pub fn all() -> impl Iterator<Item = &'static Thread> {
    THREADS.iter()
}

/// Whether a second thread has been seen.
#[inline(always)]
pub fn are_several() -> bool {
    THREAD_COUNT.load(Relaxed) > 1
}

fn identity() -> u64 {
    (kernel::pid() as u64) << 32 | kernel::tid() as u64
}

impl Thread {
    /// `None` until the thread has been through [`Self::current_or_new`].
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the word is zero or the address of a state, and states last.
        unsafe { (tls::THREAD.get() as *const Self).as_ref() }
    }

    /// Fails only when the address space is used up.
    #[inline]
    pub fn current_or_new() -> Option<&'static Self> {
        Self::current().or_else(Self::adopt)
    }

    #[cold]
    fn adopt() -> Option<&'static Self> {
        let me = identity();
        let thread = Self::take_abandoned(me).or_else(|| Self::create(me))?;
        thread.stack.set((0, 0));
        thread.hot_limit.set(0);
        tls::THREAD.set(ptr::from_ref(thread) as usize);
        if signal::alternate_stack().is_none() {
            // SAFETY: the memory passes to another thread only when this one is gone.
            unsafe { signal::set_alternate_stack(thread.signal_stack.clone()) };
        }
        Some(thread)
    }

    /// Looks at only a few states, so that starting a thread does not cost more with each.
    fn take_abandoned(me: u64) -> Option<&'static Self> {
        for _ in 0..THREAD_COUNT.load(Relaxed).min(8) {
            let thread = CANDIDATES.next_in(&THREADS)?;
            let owner = thread.owner.load(Acquire);
            let (pid, tid) = ((owner >> 32) as i32, owner as i32);
            if owner >> 32 == me >> 32
                && signal::send(pid, tid, 0) == Err(Errno(libc::ESRCH))
                && thread
                    .owner
                    .compare_exchange(owner, me, Acquire, Relaxed)
                    .is_ok()
            {
                return Some(thread);
            }
        }
        None
    }

    fn create(me: u64) -> Option<&'static Self> {
        let share = if THREAD_COUNT.load(Relaxed) < WELL_SERVED_THREADS {
            1
        } else {
            8
        };
        let chosen = config::get().quarantine;
        let budget = chosen.unwrap_or(quarantine::DEFAULT_BYTES / share);
        let (patience, entry_count) = match (chosen, allocator::has_slabs()) {
            // While the quarantine is long, `realloc` moves blocks that glibc would grow in place.
            (Some(0), _) if config::get().resident => (0, quarantine::entries_for(0)),
            (Some(_), _) => (usize::MAX, quarantine::entries_for(budget)),
            (None, false) => (50_000, quarantine::entries_for(budget)),
            // Nearly all that it gets is large.
            (None, true) => (2_000, 64),
        };
        let entries_length = (entry_count * size_of::<Entry>()).next_multiple_of(64);
        let spaces = size_of::<Workspace>() + size_of::<Walker>();
        let length = SIGNAL_STACK + entries_length + size_of::<Link<Self>>() + spaces;
        let start = pages::map(length)?;
        // SAFETY: the parts lie one after another in a new, lasting mapping, each aligned. Zeroes are
        // valid for every field that is not written, and writing them would take pages and stack.
        let link = unsafe {
            let entries = std::slice::from_raw_parts((start + SIGNAL_STACK) as _, entry_count);
            let link = (start + SIGNAL_STACK + entries_length) as *mut Link<Self>;
            let thread = &raw mut (*link).value;
            (&raw mut (*thread).frees_at_once).write(chosen.is_none_or(|bytes| bytes == 0));
            (&raw mut (*thread).quarantine)
                .write(Quarantine::new(ALLOCATOR, budget, patience, entries));
            (&raw mut (*thread).doubtful_free).write(Cell::new(None));
            (&raw mut (*thread).owner).write(AtomicU64::new(me));
            (&raw mut (*thread).signal_stack).write(start..start + SIGNAL_STACK);
            let workspace = link.add(1).cast::<Workspace>();
            (&raw mut (*thread).workspace).write(RefCell::new(&mut *workspace));
            (&raw mut (*thread).python).write(&*workspace.add(1).cast::<Walker>());
            &*link
        };
        THREAD_COUNT.fetch_add(1, Relaxed);
        Some(THREADS.push(link))
    }

    /// The thread's stack as far as it is known. From any stack pointer inside it, the rest is
    /// readable.
    pub fn stack(&self) -> Span {
        let (start, end) = self.stack.get();
        start..end
    }

    pub fn tid(&self) -> i32 {
        self.owner.load(Relaxed) as i32
    }

    pub fn set_stack(&self, stack: Span) {
        self.stack.set((stack.start, stack.end));
    }

    #[inline(always)]
    pub fn count_allocation(&self, size: usize) {
        self.allocs.add(1);
        self.bytes_allocated.add(size);
    }

    /// Whether its next stack is so likely to be folded that trying to recall it would waste time.
    #[inline(always)]
    fn is_folding(&self) -> bool {
        self.folds.get() & !IN_PYTHON >= 4
    }

    /// Whether it is folding, or has Python frames to add.
    #[inline(always)]
    pub fn needs_full_capture(&self) -> bool {
        self.folds.get() >= 4
    }

    #[inline(never)]
    fn fold(&self, function: &'static EntryPoint, caller: Caller) -> Option<&'static depot::Node> {
        let mut workspace = self.workspace.try_borrow_mut().ok()?;
        let node = unwind::capture_folded(function, caller, self.stack(), &mut workspace);
        self.folds.set(match node {
            Some(_) => self.folds.get() + 1,
            None => self.folds.get() & IN_PYTHON,
        });
        node
    }
}

/// Whether the program has asked that all which this thread allocates be ignored.
#[inline(always)]
pub fn is_ignoring() -> bool {
    tls::IGNORING.get() != 0
}

/// The site of the call that a hook is serving.
#[inline]
pub fn capture(function: &'static EntryPoint, caller: Caller) -> SiteId {
    let node = match interpreter::get() {
        None => capture_native(function, caller),
        Some(interpreter) => capture_in_python(interpreter, function, caller),
    };
    SiteId(
        node.map_or(SiteId::UNKNOWN.0, |node| node.number),
        scopes::current(),
    )
}

#[inline(never)]
fn capture_in_python(
    interpreter: &'static Interpreter,
    function: &'static EntryPoint,
    caller: Caller,
) -> Option<&'static depot::Node> {
    let thread = Thread::current_or_new()?;
    thread.folds.set(thread.folds.get() | IN_PYTHON);
    if python::is_object_allocator(function) {
        return thread.capture_object(interpreter, function, caller);
    }
    // greenlet frees memory in the middle of a switch of stacks, when no frame can be read.
    let may_walk = !config::get().explain || function.0 != c"free";
    let Some(context) = may_walk
        .then(|| thread.python.context(interpreter, false))
        .flatten()
    else {
        return capture_native(function, caller);
    };
    // Importing PyTorch alone makes a million stacks, none of which can be a finding.
    let native = match context.is_library_import() && python::is_host_allocator(function) {
        true => thread.capture_innermost(interpreter, function, caller, IMPORT_DEPTH),
        false => capture_native(function, caller),
    };
    Some(context.join(native?))
}

impl Thread {
    /// The stack of a small Python object. The thread holds the GIL.
    #[inline(always)]
    pub fn capture_object(
        &self,
        interpreter: &'static Interpreter,
        function: &'static EntryPoint,
        caller: Caller,
    ) -> Option<&'static depot::Node> {
        let context = self.python.context(interpreter, !are_several());
        if context.map_or_else(|| !interpreter.is_initialized(), Context::is_library_import) {
            return python::shared_site();
        }
        // The interpreter's outer frames would multiply the stacks, and tell a reader nothing.
        let native = self.capture_innermost(interpreter, function, caller, OBJECT_DEPTH)?;
        Some(context.map_or(native, |context| context.join(native)))
    }

    #[inline(always)]
    fn capture_innermost(
        &self,
        interpreter: &'static Interpreter,
        function: &'static EntryPoint,
        caller: Caller,
        depth: usize,
    ) -> Option<&'static depot::Node> {
        if let Some(known) = depot::recall_as(function, caller, Extent::Innermost) {
            return Some(known);
        }
        let (stack, mut own_frames) = (self.stack(), 0);
        let is_last = move |address| {
            own_frames += usize::from(interpreter.module.contains(address));
            own_frames == INTERPRETER_DEPTH || interpreter.evaluator.contains(&address)
        };
        let mut workspace = self.workspace.try_borrow_mut().ok()?;
        unwind::capture_innermost(function, caller, stack, (depth, is_last), &mut workspace)
    }
}

#[inline(always)]
fn capture_native(function: &'static EntryPoint, caller: Caller) -> Option<&'static depot::Node> {
    let is_fast = config::get().unwinder == Unwinder::Fast;
    let folding = Thread::current().filter(|thread| thread.is_folding());
    let known = folding.and_then(|thread| thread.fold(function, caller));
    let known = known.or_else(|| is_fast.then(|| depot::recall(function, caller))?);
    known.or_else(|| {
        let thread = Thread::current_or_new()?;
        if let Some(folded) = (is_fast && folding.is_none())
            .then(|| thread.fold(function, caller))
            .flatten()
        {
            return Some(folded);
        }
        let mut workspace = thread.workspace.try_borrow_mut().ok()?;
        unwind::capture(function, caller, thread.stack(), &mut workspace)
    })
}

/// In a forked child. The other threads' states may be in mid-change, and are never reused, as
/// they still name the parent.
pub fn keep_only_current() {
    if let Some(thread) = Thread::current() {
        thread.owner.store(identity(), Relaxed);
    }
}
