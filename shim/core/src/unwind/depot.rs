//! Gives each stack an id, and recognises a stack that it has seen without walking it again.
//!
//! A walk is slow because each frame's loads wait for the last frame's. But its result depends only on
//! the words that it read. So the depot keeps those as a list of *probes*, each of which says "the word
//! at this offset from the hook's frame has this value". Their loads are independent, and so quick.
//!
//! Say `main` calls `parse`, which calls malloc. The first time the stack is walked, and stored under
//! the call site in `parse` with one probe: 48 bytes up lies a return address in `main`. The next time
//! that probe passes, and the id is known. If `reload` calls `parse` instead, the probe fails, and the
//! word that was found there is the key of a *branch*, which has the probes from `reload` on. So each
//! word is compared once, and stacks share their inner frames.
//!
//! Probes run in the walk's order and stop at the first failure, so they read nothing that a walk
//! would not. [`recall`] takes no lock and may run anywhere.

use super::budget;
use super::index::{Index, Table};
use super::node::{Arena, Key, Place, Shape};
pub use super::node::{Node, next_id, with_id};
use super::site::{EntryPoint, SiteId};
use super::trace::{Probe, Trace};
use crate::sys::Span;
use crate::sys::arch::{Caller, first_difference, prefetch, unsigned};
use crate::sys::lock::{self, Lock, RawLock};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// The bits of the stack pointer that go into a root's key. Different callers of one function mostly
/// leave it at different depths, so these bits tell their stacks apart without a probe. Higher bits are
/// left out, since they differ between threads, and since recursion would make a root for each depth.
const DEPTH_BITS: usize = 0xff0;

/// Once probes take this much memory, a call site with very many stacks gets no more of them, and its
/// new stacks are walked each time. Frames of varying size (`alloca`) could otherwise make endless
/// nodes for one stack. Stacks that the budget has cut short get the same allowance again.
const MEMORY_FOR_PROBES: usize = 96 << 20;

struct Depot {
    arena: Arena,
    index: Index,
    /// The memory that has gone to the probes of whole stacks, and of those that are cut.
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

/// One call may be stored both ways, so each has a tree of its own. The value goes into the root's key.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole = 0,
    Innermost = 4,
}

#[inline(always)]
fn root_key(function: &'static EntryPoint, caller: Caller, extent: Extent) -> Key {
    // The other bits are set, so that no list and no branch has the same link.
    let depth = match extent {
        Extent::Whole => (caller.base() | !DEPTH_BITS) << 48,
        // The frames that are left out would make a root for each depth.
        Extent::Innermost => usize::MAX << 48,
    };
    Key {
        word: caller.pc(),
        link: ptr::from_ref(function) as usize | depth | extent as usize,
    }
}

/// The caller's stack, if it has been seen before.
#[inline(always)]
pub fn recall(function: &'static EntryPoint, caller: Caller) -> Option<&'static Node> {
    recall_as(function, caller, Extent::Whole)
}

#[inline(always)]
pub fn recall_as(
    function: &'static EntryPoint,
    caller: Caller,
    extent: Extent,
) -> Option<&'static Node> {
    let table = Table::current()?;
    let mut key = root_key(function, caller, extent);
    loop {
        let node = table.find(key, |_| true)?;
        // SAFETY: the key that found this node was read from this stack.
        match unsafe { first_failure(node, caller.base()) } {
            Some(branch) => key = branch,
            None => return Some(node),
        }
    }
}

/// Runs a node's probes, and returns the key of the branch at the first that fails.
///
/// # Safety
/// The words that lead to the node must have been found on the stack at `base`.
#[inline(always)]
unsafe fn first_failure(node: &Node, base: usize) -> Option<Key> {
    let mut next = node.first_probe() as usize;
    prefetch(next + 64);
    // SAFETY: each probe names a word that a walk would read, up to the first that fails, and
    // `Probe::END` always does.
    unsafe {
        loop {
            // The quicker loop stops at every relative probe.
            let link = match node.is_mostly_relative {
                true => first_difference::<true>(next, base),
                false => first_difference::<false>(next, base),
            };
            let probe = *(link as *const Probe);
            if probe == Probe::END {
                return None;
            }
            let mut word = *(base as *const usize).add(probe.slot());
            word = match probe.is_relative() {
                true => word.wrapping_sub(base),
                false => unsigned(word),
            };
            if word != probe.value() {
                return Some(Key { word, link });
            }
            next = link + size_of::<Probe>();
        }
    }
}

/// Finds or adds a stack that has just been walked. Fails when memory or ids run out.
pub fn store(
    function: &'static EntryPoint,
    caller: Caller,
    trace: &Trace,
) -> Option<&'static Node> {
    store_as(function, caller, Extent::Whole, trace)
}

pub fn store_as(
    function: &'static EntryPoint,
    caller: Caller,
    extent: Extent,
    trace: &Trace,
) -> Option<&'static Node> {
    let call_site = caller.pc();
    if trace.is_repeatable {
        let mut depot = DEPOT.lock();
        let account = usize::from(budget::cut_at(call_site).is_some());
        let before = depot.arena.bytes;
        if (depot.spent[account] < MEMORY_FOR_PROBES || budget::is_modest(call_site))
            && let Some(node) = depot.graft(function, caller, extent, &trace.probes()[1..])
        {
            depot.spent[account] += depot.arena.bytes - before;
            return Some(node);
        }
    }
    store_list(function, call_site, trace.return_addresses())
}

/// Finds or adds a stack that cannot be recalled.
pub fn store_list(
    function: &'static EntryPoint,
    call_site: usize,
    addresses: impl Iterator<Item = usize> + Clone,
) -> Option<&'static Node> {
    let key = Key {
        word: addresses.clone().fold(0, mix),
        link: ptr::from_ref(function) as usize,
    };
    let list = addresses.map(Probe::unplaced);
    let is_same = |node: &Node| list.clone().eq(node.probes().iter().copied());
    find_or_add(key, is_same, function, call_site, list.clone())
}

#[inline(always)]
pub(super) fn mix(hash: usize, word: usize) -> usize {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x517c_c1b7_2722_0a95)
}

/// No other key has an odd link. The hash has 64 bits, and is trusted.
#[inline(always)]
fn folded_key(function: &'static EntryPoint, hash: usize) -> Key {
    Key {
        word: hash,
        link: ptr::from_ref(function) as usize | 1,
    }
}

#[inline(always)]
pub(super) fn find_folded(function: &'static EntryPoint, hash: usize) -> Option<&'static Node> {
    Table::current()?.find(folded_key(function, hash), |_| true)
}

pub(super) fn store_folded(
    function: &'static EntryPoint,
    hash: usize,
    call_site: usize,
    addresses: impl Iterator<Item = usize> + Clone,
) -> Option<&'static Node> {
    let list = addresses.map(Probe::unplaced);
    find_or_add(
        folded_key(function, hash),
        |_| true,
        function,
        call_site,
        list,
    )
}

/// Finds or adds the node for a native stack under a context, which the depot does not look into.
#[inline(always)]
pub fn join(native: &'static Node, context: usize) -> Option<&'static Node> {
    #[cold]
    fn add(key: Key, native: &'static Node) -> Option<&'static Node> {
        // The rest of the ids are kept for native stacks.
        (lock::may_record() && next_id().0 < SiteId::LIMIT / 2).then_some(())?;
        let mut depot = DEPOT.lock();
        let table = depot.index.reserve()?;
        table.find(key, |_| true).or_else(|| {
            let (shape, position) = (Shape::Joined, 0);
            let place = Place {
                key,
                shape,
                position,
            };
            let node = depot.arena.add(place, native.function, [].into_iter())?;
            depot.index.insert(table, node);
            Some(node)
        })
    }
    let key = Key::joining(native, context);
    let known = Table::current().and_then(|table| table.find(key, |_| true));
    known.or_else(|| add(key, native))
}

fn find_or_add(
    key: Key,
    is_same: impl Fn(&Node) -> bool,
    function: &'static EntryPoint,
    call_site: usize,
    list: impl Iterator<Item = Probe> + Clone,
) -> Option<&'static Node> {
    let find = || Table::current()?.find(key, &is_same);
    find().or_else(|| {
        let mut depot = DEPOT.lock();
        let place = Place {
            key,
            shape: Shape::List,
            position: 0,
        };
        find().or_else(|| depot.add(place, function, call_site, list))
    })
}

impl Depot {
    fn add(
        &mut self,
        place: Place,
        function: &'static EntryPoint,
        call_site: usize,
        probes: impl Iterator<Item = Probe> + Clone,
    ) -> Option<&'static Node> {
        let table = self.index.reserve()?;
        let node = self.arena.add(place, function, probes)?;
        self.index.insert(table, node);
        budget::count_stack(call_site);
        Some(node)
    }

    /// Follows `probes` down the tree as [`recall`] would, and adds a node where they leave it.
    fn graft(
        &mut self,
        function: &'static EntryPoint,
        caller: Caller,
        extent: Extent,
        mut probes: &[Probe],
    ) -> Option<&'static Node> {
        let mut place = Place {
            key: root_key(function, caller, extent),
            shape: Shape::Root,
            position: 0,
        };
        while let Some(node) = Table::current().and_then(|table| table.find(place.key, |_| true)) {
            if node.probes() == probes {
                return Some(node);
            }
            // The site's stacks have been cut, and the longer one makes way.
            if node.probes().starts_with(probes) {
                self.index.remove(node);
                break;
            }
            let mut pairs = node.probes().iter().zip(probes).enumerate();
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
            probes = &probes[position + 1..];
        }
        self.add(place, function, caller.pc(), probes.iter().copied())
    }
}

/// Stops recognising stacks that pass through `code`, none of which is older than `first`. Their ids
/// keep their meaning.
pub fn forget(code: Span, first: SiteId) {
    let mut depot = DEPOT.lock();
    // A branch is younger than its parent.
    for node in (first.0..next_id().0).filter_map(|id| with_id(SiteId::of_stack(id))) {
        let is_forgotten = |node: &Node| node.is_forgotten().load(Relaxed);
        let own = node
            .probes()
            .iter()
            .filter_map(|probe| probe.return_address());
        let mut own = own.chain(node.leading_address());
        if !is_forgotten(node)
            && (node.parent().is_some_and(is_forgotten)
                || own.any(|address| code.contains(&(address - 1))))
        {
            node.is_forgotten().store(true, Relaxed);
            depot.index.remove(node);
        }
    }
}

/// Stops recognising any stack, so that every later call gets an id from [`next_id`] on.
pub fn forget_all() {
    DEPOT.lock().index.clear();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::WORD;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    /// A stack with a return address in every other word, and the trace that a walk would give.
    fn walked(return_addresses: &[usize], is_repeatable: bool) -> (Caller, Box<Trace>) {
        // Stacks at one place in their pages share a root, and so must branch.
        let words = vec![0; 1024].leak();
        let start = words.as_ptr().addr().wrapping_neg() % 4096 / WORD;
        let stack = &mut words[start..];
        for (frame, &address) in stack.chunks_mut(2).zip(return_addresses) {
            frame[Caller::PC_SLOT] = address;
        }
        let (caller, mut trace) = (Caller::on(stack), Trace::empty());
        trace.restart(caller, is_repeatable);
        for (index, &address) in return_addresses.iter().enumerate().skip(1) {
            trace.push_frame(
                caller.base() + (2 * index + Caller::PC_SLOT) * WORD,
                address,
            );
        }
        (caller, trace)
    }

    fn entry_point() -> &'static EntryPoint {
        Box::leak(Box::new(EntryPoint(c"malloc")))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_stack_is_recalled_if_and_only_if_it_was_stored(stacks in vec(vec(0x1000..0x1003_usize, 5), 1..60)) {
            let (function, mut ids) = (entry_point(), BTreeMap::new());
            for stack in stacks {
                let (caller, trace) = walked(&stack, true);
                prop_assert_eq!(recall(function, caller).map(|node| node.id()), ids.get(&stack).copied());
                let node = store(function, caller, &trace).unwrap();
                prop_assert_eq!(&node.return_addresses(), &stack);
                prop_assert_eq!(node.call_site(), stack[0]);
                prop_assert_eq!(*ids.entry(stack).or_insert(node.id()), node.id());
            }
        }
    }

    #[test]
    fn a_stack_that_cannot_be_recalled_still_has_one_id() {
        let (function, stack) = (entry_point(), [0x2000, 0x2010, 0x2020]);
        let (caller, trace) = walked(&stack, false);
        let [first, second] = [(); 2].map(|()| store(function, caller, &trace).unwrap());
        assert_eq!(
            (first.id(), first.return_addresses()),
            (second.id(), stack.to_vec())
        );
        assert!(recall(function, caller).is_none());
    }

    #[test]
    fn stacks_through_unloaded_code_are_forgotten_and_keep_their_meaning() {
        let (function, plugin) = (entry_point(), 0x7000_0000);
        let stacks = [[0x3000, 0x3010, 0x3020], [0x3000, plugin + 5, 0x3020]];
        let stored = stacks.map(|stack| {
            let (caller, trace) = walked(&stack, true);
            (caller, store(function, caller, &trace).unwrap())
        });
        forget(plugin..plugin + 4096, stored[0].1.id());
        assert_eq!(
            stored.map(|(caller, _)| recall(function, caller).is_some()),
            [true, false]
        );
        assert_eq!(stored[1].1.return_addresses(), stacks[1]);
    }
}
