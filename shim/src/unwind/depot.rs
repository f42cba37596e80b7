//! Gives each stack an id, and recognises a stack that it has seen without walking it again.
//!
//! A walk is slow because each frame's loads wait for the last frame's. But its result depends
//! only on the words that it read, so those are kept as a list of checks, whose loads are
//! independent. When a check fails, the word that was found leads to a branch, which holds the
//! checks from there on. So each word is compared once, and stacks share their inner frames.
//!
//! Checks run in the walk's order and stop at the first failure, so they read nothing that a
//! walk would not. [`recall`] takes no lock and may run anywhere.

use super::budget;
use super::index::{Index, Table};
use super::node::{Arena, Function, Key, Place, Shape};
pub use super::node::{Node, all, next_id};
use super::trace::{Check, Trace};
use crate::sys::Span;
use crate::sys::arch::{Caller, first_difference, prefetch};
use crate::sys::lock::{Lock, RawLock};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// The bits of the stack pointer that go into a root's key. They tell most stacks of one call
/// site apart at once, are the same in threads with stacks of any size, and bound the copies that
/// recursion makes.
const DEPTH_BITS: usize = 0xff0;

/// Past this, a prolific call site's new stacks are walked each time. Frames of varying size could
/// otherwise multiply the nodes for one stack without limit. Stacks that are cut have as much again.
const MEMORY_FOR_CHECKS: usize = 96 << 20;

struct Depot {
    arena: Arena,
    index: Index,
    /// The memory that has gone to the checks of whole stacks, and of those that are cut.
    spent: [usize; 2],
}

static DEPOT: Lock<Depot> = Lock::new(Depot {
    arena: Arena::new(),
    index: Index::new(),
    spent: [0; 2],
});

pub fn lock() -> &'static RawLock {
    DEPOT.raw()
}

#[inline(always)]
fn root_key(function: &'static Function, caller: Caller) -> Key {
    // The other bits are set, so that no list and no branch has the same link.
    let depth = (caller.base() | !DEPTH_BITS) << 48;
    Key {
        word: caller.pc(),
        link: ptr::from_ref(function) as usize | depth,
    }
}

/// The caller's stack, if it has been seen before.
#[inline(always)]
pub fn recall(function: &'static Function, caller: Caller) -> Option<&'static Node> {
    let table = Table::current()?;
    let mut key = root_key(function, caller);
    loop {
        let node = table.find(key, |_| true)?;
        // SAFETY: the key that found this node was read from this stack.
        match unsafe { first_failure(node, caller.base()) } {
            Some(branch) => key = branch,
            None => return Some(node),
        }
    }
}

/// Runs a node's checks, and returns the key of the branch at the first that fails.
///
/// # Safety
/// The words that lead to the node must have been found on the stack at `base`.
#[inline(always)]
unsafe fn first_failure(node: &Node, base: usize) -> Option<Key> {
    let mut next = node.first_check() as usize;
    prefetch(next + 64);
    // SAFETY: each check names a word that a walk would read, up to the first that fails, and
    // `Check::END` always does.
    unsafe {
        loop {
            // The quicker loop stops at every relative check, whose flag makes its value one that
            // no address has.
            let link = match node.is_mostly_relative {
                true => first_difference::<true>(next, base),
                false => first_difference::<false>(next, base),
            };
            let check = *(link as *const Check);
            if check == Check::END {
                return None;
            }
            let mut word = *(base as *const usize).add(check.slot());
            if check.is_relative() {
                word = word.wrapping_sub(base);
            }
            if word != check.value() {
                return Some(Key { word, link });
            }
            next = link + size_of::<Check>();
        }
    }
}

/// Finds or adds a stack that has just been walked. Fails when memory or ids run out.
pub fn store(function: &'static Function, caller: Caller, trace: &Trace) -> Option<&'static Node> {
    let site = caller.pc();
    if trace.is_repeatable {
        let mut depot = DEPOT.lock();
        let account = usize::from(budget::cut_at(site).is_some());
        let before = depot.arena.bytes;
        if (depot.spent[account] < MEMORY_FOR_CHECKS || budget::is_modest(site))
            && let Some(node) = depot.graft(function, caller, &trace.checks()[1..])
        {
            depot.spent[account] += depot.arena.bytes - before;
            return Some(node);
        }
    }
    let mix = |hash: usize, address: usize| {
        (hash.rotate_left(26) ^ address).wrapping_mul(0x517c_c1b7_2722_0a95)
    };
    let key = Key {
        word: trace.return_addresses().fold(0, mix),
        link: ptr::from_ref(function) as usize,
    };
    let list = trace.return_addresses().map(Check::unplaced);
    let is_same = |node: &Node| list.clone().eq(node.checks().iter().copied());
    let find = || Table::current()?.find(key, is_same);
    find().or_else(|| {
        let mut depot = DEPOT.lock();
        let place = Place {
            key,
            shape: Shape::List,
            position: 0,
        };
        find().or_else(|| depot.add(place, function, site, list.clone()))
    })
}

impl Depot {
    fn add(
        &mut self,
        place: Place,
        function: &'static Function,
        site: usize,
        checks: impl Iterator<Item = Check> + Clone,
    ) -> Option<&'static Node> {
        let table = self.index.reserve()?;
        let node = self.arena.add(place, function, checks)?;
        self.index.insert(table, node);
        budget::count_stack(site);
        Some(node)
    }

    /// Follows `checks` down the tree as [`recall`] would, and adds a node where they leave it.
    fn graft(
        &mut self,
        function: &'static Function,
        caller: Caller,
        mut checks: &[Check],
    ) -> Option<&'static Node> {
        let mut place = Place {
            key: root_key(function, caller),
            shape: Shape::Root,
            position: 0,
        };
        while let Some(node) = Table::current().and_then(|table| table.find(place.key, |_| true)) {
            if node.checks() == checks {
                return Some(node);
            }
            // The site's stacks have been cut, and the longer one makes way.
            if node.checks().starts_with(checks) {
                self.index.remove(node);
                break;
            }
            let mut pairs = node.checks().iter().zip(checks).enumerate();
            let (position, (theirs, ours)) = pairs.find(|(_, (theirs, ours))| theirs != ours)?;
            // The same words can lead to another slot only if the code has been rewritten.
            theirs.reads_same_word_as(*ours).then_some(())?;
            let key = Key {
                word: ours.value(),
                link: ptr::from_ref(theirs) as usize,
            };
            place = Place {
                key,
                shape: Shape::Branch,
                position,
            };
            checks = &checks[position + 1..];
        }
        self.add(place, function, caller.pc(), checks.iter().copied())
    }
}

/// Stops recognising stacks that pass through `code`. Their ids keep their meaning.
pub fn forget(code: Span) {
    let mut depot = DEPOT.lock();
    depot.index.remove_where(|node| {
        let own = node
            .checks()
            .iter()
            .filter_map(|check| check.return_address());
        let mut own = own.chain(node.leading_address());
        let doomed = own.any(|address| code.contains(&(address - 1)));
        if doomed {
            node.is_forgotten().store(true, Relaxed);
        }
        doomed
    });
    depot.index.remove_where(|node| {
        let mut ancestors = std::iter::successors(node.parent(), |node| node.parent());
        ancestors.any(|node| node.is_forgotten().load(Relaxed))
    });
}

/// Stops recognising any stack, so that every later call gets an id from [`next_id`] on.
pub fn forget_all() {
    DEPOT.lock().index.clear();
}
