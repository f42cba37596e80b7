//! The scope in which each host block was made. May run anywhere.
//!
//! A table entry has no room for it, so it lies in a second table, with 4 bytes for each granule. A
//! watcher fills that in from the first scope on, so a program without scopes pays nothing on the hot
//! path. Every allocation writes its own cell, so a free need not erase anything.

use super::granule::Granule;
use crate::events::watchers::{self, Allocation, Space, Watcher};
use crate::sys::append_list::Link;
use crate::sys::arch::ADDRESS_BITS;
use crate::sys::sparse::Lazy;
use crate::unwind::{ScopeId, scopes};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

const LEAF: usize = 1 << 19;
const BRANCH: usize = 1 << 12;
const TRUNK: usize = (1 << ADDRESS_BITS) / Granule::ANY.bytes() / BRANCH / LEAF;

static CELLS: [Lazy<Lazy<AtomicU32, LEAF>, BRANCH>; TRUNK] = [const { Lazy::new() }; TRUNK];
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Call this before a scope begins.
pub fn watch() {
    static LINK: Link<&dyn Watcher> = Link::new(&Writer);
    if !IS_WATCHED.swap(true, Relaxed) {
        watchers::add(&LINK);
    }
}

#[inline(always)]
fn index_of(address: usize) -> usize {
    address >> Granule::chosen().bytes().trailing_zeros()
}

#[inline(always)]
fn cell(index: usize) -> Option<&'static AtomicU32> {
    let branch = CELLS.get(index / LEAF / BRANCH)?.get()?;
    Some(&branch[index / LEAF % BRANCH].get()?[index % LEAF])
}

/// For a live block.
#[inline(always)]
pub fn scope_of(address: usize) -> ScopeId {
    #[inline(never)]
    fn look_up(address: usize) -> ScopeId {
        cell(index_of(address)).map_or(ScopeId::NONE, |cell| ScopeId(cell.load(Acquire)))
    }
    match IS_WATCHED.load(Relaxed) {
        true => look_up(address),
        false => ScopeId::NONE,
    }
}

#[cold]
fn write_in_new_leaf(index: usize, scope: ScopeId) {
    let branch = CELLS.get(index / LEAF / BRANCH).and_then(Lazy::get_or_map);
    match branch.and_then(|branch| branch[index / LEAF % BRANCH].get_or_map()) {
        Some(leaf) => leaf[index % LEAF].store(scope.0, Release),
        None => scopes::note_loss(),
    }
}

struct Writer;

impl Watcher for Writer {
    fn sees_pools(&self) -> bool {
        false
    }

    fn allocated(&self, new: &Allocation) {
        if new.space != Space::Host {
            return;
        }
        let (index, scope) = (index_of(new.address), scopes::current());
        match cell(index) {
            // Writing the same value could take memory for a page that has no scopes.
            Some(cell) if cell.load(Relaxed) != scope.0 => cell.store(scope.0, Release),
            None if scope != ScopeId::NONE => write_in_new_leaf(index, scope),
            _ => {}
        }
    }

    fn resized(&self, _: &Allocation, new: &Allocation) {
        self.allocated(new);
    }
}
