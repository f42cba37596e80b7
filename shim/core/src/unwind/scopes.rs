//! The names that the program gives its tests, and which of them is running. One set of scopes
//! serves the whole process, so what a test's worker threads allocate belongs to the test.
//!
//! Beginning and ending a scope may run inside malloc. The rest takes no lock, and may run anywhere.

use super::site::ScopeId;
use crate::sys::append_list::{AppendList, Link};
use crate::sys::lock::{self, Lock, RawLock};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

/// A reader refuses a dump with a longer name.
const LONGEST_NAME: usize = 16 << 10;
/// Every name goes into every dump, so these keep a dump readable.
const MOST_NAMES: usize = 1_000_000;
const MOST_BYTES: usize = 64 << 20;
/// Past this depth the outermost scopes are forgotten, so one that is never ended costs nothing.
const DEEPEST: usize = 1024;

/// The open scopes, in a ring that keeps the innermost [`DEEPEST`].
struct Nest {
    ring: [ScopeId; DEEPEST],
    depth: usize,
    /// How many of the outermost have been overwritten.
    forgotten: usize,
}

impl Nest {
    const EMPTY: Self = Self {
        ring: [ScopeId::NONE; DEEPEST],
        depth: 0,
        forgotten: 0,
    };

    fn push(&mut self, scope: ScopeId) {
        self.ring[self.depth % DEEPEST] = scope;
        self.depth += 1;
        self.forgotten = self.forgotten.max(self.depth.saturating_sub(DEEPEST));
    }

    /// Fails if no scope is open.
    fn pop(&mut self) -> Option<()> {
        self.depth = self.depth.checked_sub(1)?;
        self.forgotten = self.forgotten.min(self.depth);
        Some(())
    }

    /// `None` if it has been forgotten.
    fn innermost(&self) -> Option<ScopeId> {
        match self.depth {
            0 => Some(ScopeId::NONE),
            depth => (depth > self.forgotten).then(|| self.ring[(depth - 1) % DEEPEST]),
        }
    }
}

struct Scopes {
    ids: BTreeMap<&'static str, ScopeId>,
    bytes: usize,
    open: Nest,
}

static SCOPES: Lock<Scopes> = Lock::new(Scopes {
    ids: BTreeMap::new(),
    bytes: 0,
    open: Nest::EMPTY,
});
/// A check reads this list without the lock, which a fatal signal may have interrupted a thread in.
static NAMES: AppendList<String> = AppendList::new();
static CURRENT: AtomicU32 = AtomicU32::new(ScopeId::NONE.0);
static ARE_PARTIAL: AtomicBool = AtomicBool::new(false);

pub fn lock() -> &'static RawLock {
    SCOPES.raw()
}

#[inline(always)]
pub fn current() -> ScopeId {
    ScopeId(CURRENT.load(Acquire))
}

/// As a dump can hold it.
fn legible(name: &[u8]) -> String {
    // The spare bytes complete the last character that could fit.
    let mut text = String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME + 3)]).into_owned();
    while text.len() > LONGEST_NAME {
        text.pop();
    }
    text
}

impl Scopes {
    /// Fails when there is no room for another name.
    fn id_of(&mut self, name: String) -> Option<ScopeId> {
        if let Some(&id) = self.ids.get(name.as_str()) {
            return Some(id);
        }
        (self.ids.len() < MOST_NAMES && self.bytes + name.len() <= MOST_BYTES).then_some(())?;
        self.bytes += name.len();
        let id = ScopeId(self.ids.len() as u32 + 1);
        let name = NAMES.push(Box::leak(Box::new(Link::new(name))));
        self.ids.insert(name, id);
        Some(id)
    }
}

fn enter(scope: Option<ScopeId>) {
    if scope.is_none() {
        note_loss();
    }
    CURRENT.store(scope.unwrap_or(ScopeId::NONE).0, Release);
}

/// Returns whether the scope has its name. One without a name still hides those around it, and
/// still needs its [`end`].
pub fn begin(name: &[u8]) -> bool {
    if !lock::may_lock() {
        note_loss();
        return false;
    }
    let has_memory = lock::may_record();
    let mut scopes = SCOPES.lock();
    let scope = match name {
        [] => Some(ScopeId::NONE),
        _ => has_memory.then(|| scopes.id_of(legible(name))).flatten(),
    };
    scopes.open.push(scope.unwrap_or(ScopeId::NONE));
    enter(scope);
    scope.is_some()
}

/// Returns whether a scope was open. `None` in a signal handler that interrupted the shim, where
/// [`begin`] has done nothing either.
pub fn end() -> Option<bool> {
    let mut scopes = lock::may_lock().then(|| SCOPES.lock())?;
    let was_open = scopes.open.pop().is_some();
    enter(scopes.open.innermost());
    Some(was_open)
}

/// Something that was made in a scope will not have its name.
#[cold]
pub fn note_loss() {
    ARE_PARTIAL.store(true, Relaxed);
}

/// For a check.
pub fn note() -> Option<String> {
    let note = "the shim could not keep the name of every test, so some stacks name none";
    ARE_PARTIAL.load(Relaxed).then(|| note.into())
}

/// For a check, in the order of their ids. It has the name of every id that was read before the call.
pub fn names() -> Vec<String> {
    let mut names: Vec<String> = NAMES.iter().cloned().collect();
    names.reverse();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters() {
        for (unit, kept) in [
            (&b"x"[..], "x"),
            ("€".as_bytes(), "€"),
            (b"\xff", "\u{fffd}"),
        ] {
            let name = legible(&unit.repeat(LONGEST_NAME + 1));
            assert_eq!(name, kept.repeat(LONGEST_NAME / kept.len()));
        }
    }

    #[test]
    fn only_the_outermost_scopes_are_forgotten() {
        let (mut nest, depth) = (Nest::EMPTY, DEEPEST as u32 + 2);
        (1..=depth).for_each(|id| nest.push(ScopeId(id)));
        for id in (3..=depth).rev() {
            assert_eq!(nest.innermost(), Some(ScopeId(id)));
            nest.pop().unwrap();
        }
        assert_eq!(nest.innermost(), None);
        nest.pop().unwrap();
        nest.push(ScopeId(7));
        assert_eq!(nest.innermost(), Some(ScopeId(7)));
        assert_eq!([(); 3].map(|()| nest.pop()), [Some(()), Some(()), None]);
        assert_eq!(nest.innermost(), Some(ScopeId::NONE));
    }
}
