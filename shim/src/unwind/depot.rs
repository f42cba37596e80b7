//! Gives each stack an id, and recognises a stack that it has seen without walking it again.
//!
//! A walk is slow because each frame's loads wait for the last frame's. But its result depends
//! only on the words that it read, so those are kept as a list of checks, whose loads are
//! independent. When a check fails, the word that was found leads to a branch, which holds the
//! checks from there on. So each word is compared once, and stacks share their inner frames.
//!
//! Checks run in the walk's order and stop at the first failure, so they read nothing that a
//! walk would not. [`recall`] takes no lock and may run anywhere.

use super::index::{Index, Table};
use super::node::{Arena, Function, Key, Place, Shape};
pub use super::node::{Node, all, next_id};
use super::trace::{Check, Trace};
use crate::config;
use crate::sys::Span;
use crate::sys::arch::{Caller, first_difference, prefetch};
use crate::sys::lock::{Lock, RawLock};
use leakshim_schema::settings::Unwinder;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// The bits of the stack pointer that go into a root's key. They tell most stacks of one call
/// site apart at once, are the same in threads with stacks of any size, and bound the copies that recursion makes.
const DEPTH_BITS: usize = 0xff0;

/// Past this, new stacks are walked each time. Frames of varying size could otherwise multiply
/// the nodes for one stack without limit.
const MEMORY_FOR_CHECKS: usize = 96 << 20;

/// From each of these ids on, new stacks are cut to so many callers. Recursion can make millions of
/// distinct stacks, which would otherwise leave no id for the rest of the program.
const CUTS: [(u32, usize); 2] = [(1_000_000, 12), (1_750_000, 4)];

struct Depot {
    arena: Arena,
    index: Index,
    /// The part of the arena that is from before the last cut.
    retired_bytes: usize,
}

static DEPOT: Lock<Depot> = Lock::new(Depot {
    arena: Arena::new(),
    index: Index::new(),
    retired_bytes: 0,
});

/// The latest of the [`CUTS`], if it shortens the stacks.
pub fn cut() -> Option<(u32, usize)> {
    let config = config::get();
    let mut applying = CUTS
        .into_iter()
        .filter(|&(first, callers)| first <= next_id().0 && callers < config.depth);
    // The other unwinders are for comparing whole stacks.
    applying
        .next_back()
        .filter(|_| config.unwinder == Unwinder::Fast)
}

/// How many callers a new stack may have.
pub fn depth() -> usize {
    cut().map_or(config::get().depth, |(_, callers)| callers)
}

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
    if trace.is_repeatable {
        let root = root_key(function, caller);
        let grafted = DEPOT.lock().graft(function, root, &trace.checks()[1..]);
        if grafted.is_some() {
            return grafted;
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
        find().or_else(|| depot.add(place, function, list.clone()))
    })
}

impl Depot {
    fn add(
        &mut self,
        place: Place,
        function: &'static Function,
        checks: impl Iterator<Item = Check> + Clone,
    ) -> Option<&'static Node> {
        let table = self.index.reserve()?;
        let node = self.arena.add(place, function, checks)?;
        self.index.insert(table, node);
        if cut().is_some_and(|(first, _)| first == next_id().0) {
            self.index.clear();
            self.retired_bytes = self.arena.bytes;
        }
        Some(node)
    }

    /// Follows `checks` down the tree as [`recall`] would, and adds a node where they leave it.
    fn graft(
        &mut self,
        function: &'static Function,
        key: Key,
        mut checks: &[Check],
    ) -> Option<&'static Node> {
        (self.arena.bytes - self.retired_bytes < MEMORY_FOR_CHECKS).then_some(())?;
        let mut place = Place {
            key,
            shape: Shape::Root,
            position: 0,
        };
        while let Some(node) = Table::current().and_then(|table| table.find(place.key, |_| true)) {
            if node.checks() == checks {
                return Some(node);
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
        self.add(place, function, checks.iter().copied())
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
