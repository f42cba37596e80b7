//! Tells the opt-in features of each allocation and release. May run inside malloc, and in a signal
//! handler that interrupted it, so a watcher must be fit for both.
//!
//! Whoever tracks a kind of memory calls [`each`] with none of its locks held, since a watcher may
//! make a check or call the program. With no watcher, that is one load and one branch.

use crate::sys::append_list::{AppendList, Link};
use crate::sys::arch::Caller;
use crate::sys::kernel;
use crate::threads::thread;
use crate::unwind::{EntryPoint, SiteId};
pub use leakshim_schema::Space;

/// A block of any kind of memory, or a handle, whose size is zero.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub space: Space,
    pub address: usize,
    pub size: usize,
    /// For a host block, a watcher can rely only on the stack: the hot path leaves out the scope.
    pub site: SiteId,
}

impl Allocation {
    #[inline(always)]
    pub fn on_host(address: usize, size: usize, site: SiteId) -> Self {
        let space = Space::Host;
        Self {
            space,
            address,
            size,
            site,
        }
    }
}

/// The program's call that releases something.
#[derive(Clone, Copy)]
pub struct Call {
    pub function: &'static EntryPoint,
    pub caller: Caller,
}

impl Call {
    #[inline(always)]
    pub fn new(function: &'static EntryPoint, caller: Caller) -> Self {
        Self { function, caller }
    }

    /// Unwinds, so a watcher asks only when it needs the answer.
    pub fn site(self) -> SiteId {
        thread::capture(self.function, self.caller)
    }
}

/// One that is added while the program runs hears of releases whose allocations it never saw.
pub trait Watcher: Sync {
    /// The block has been recorded, and the program has yet to learn its address.
    fn allocated(&self, _new: &Allocation) {}

    /// The block is still intact, and its address cannot have been reused. There is no `call` for
    /// what goes with something else, such as the buffers of a context.
    fn releasing(&self, _old: &Allocation, _call: Option<Call>) {}

    /// `realloc` has succeeded. The old address may already be another thread's.
    fn resized(&self, old: &Allocation, new: &Allocation);

    /// The request is about to be refused. A size that overflowed is `usize::MAX`.
    fn failed(&self, _space: Space, _size: usize, _stack: SiteId) {}

    /// Whether it hears of the blocks inside pools. It then also hears that a slab is released when
    /// its first block is handed out, and allocated when its last is taken back. Such a block has no
    /// record of malloc's, and may have the same address as its slab.
    fn sees_pools(&self) -> bool {
        true
    }
}

static WATCHERS: AppendList<&'static dyn Watcher> = AppendList::new();

#[inline(always)]
pub fn is_on() -> bool {
    WATCHERS.newest().is_some()
}

/// Adds a watcher for good, at any time, but each link only once. The newest hears first.
pub fn add(watcher: &'static Link<&'static dyn Watcher>) {
    WATCHERS.push(watcher);
}

/// Tells each watcher of an event. Those that may change `errno` must restore it.
#[inline(always)]
pub fn each(tell: impl Fn(&dyn Watcher)) {
    for watcher in WATCHERS.iter() {
        tell(*watcher);
    }
}

pub fn any_sees_pools() -> bool {
    WATCHERS.iter().any(|watcher| watcher.sees_pools())
}

pub fn each_that_sees_pools(tell: impl Fn(&dyn Watcher)) {
    let watchers = WATCHERS.iter().filter(|watcher| watcher.sees_pools());
    watchers.for_each(|watcher| tell(*watcher));
}

#[cold]
pub fn failed(space: Space, size: usize, site: SiteId) {
    kernel::keeping_errno(|| each(|watcher| watcher.failed(space, size, site)));
}
