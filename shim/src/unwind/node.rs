//! A stored stack, and the memory that holds all of them. Nodes never move or change, so they may
//! be read inside malloc, in a signal handler and with threads stopped.

use super::trace::Check;
use crate::sys::chain::{Chain, Link};
use crate::sys::pages;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

/// One of the shim's exports, as the first frame of a stack. Each is a `static` of its own.
pub struct Function(pub &'static CStr);

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct StackId(pub u32);

impl StackId {
    pub const BITS: u32 = 21;
    /// The numbers from here on are left for aliases.
    pub const LIMIT: u32 = (1 << Self::BITS) - (1 << 17);
    /// For a call whose stack could not be stored, or that interrupted the shim itself.
    pub const UNKNOWN: Self = Self(0);
}

/// What leads to a node.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(C)]
pub struct Key {
    /// A root's first return address; the word that failed the parent's check; or a list's hash.
    pub word: usize,
    /// A root's function and depth; the address of the parent's check; or a list's function.
    pub link: usize,
}

#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(u8)]
pub enum Shape {
    /// The first stack seen from its call site.
    Root,
    /// A stack that agrees with its parent's up to one check, and keeps only what comes after.
    Branch,
    /// Plain return addresses, for a stack that cannot be recognised by checks.
    List,
}

/// Followed in memory by its checks and [`Check::END`].
#[repr(C)]
pub struct Node {
    pub key: Key,
    pub function: &'static Function,
    pub id: StackId,
    /// For a branch, which of the parent's checks it fails.
    pub position: u16,
    pub shape: Shape,
    /// As in code that keeps frame pointers.
    pub is_mostly_relative: bool,
}

/// Stands before each node. The hot path never needs it.
#[repr(C, align(8))]
struct Preface {
    check_count: u32,
    is_forgotten: AtomicBool,
}

impl Node {
    #[inline(always)]
    pub fn first_check(&self) -> *const Check {
        (ptr::from_ref(self) as usize + size_of::<Self>()) as *const Check
    }

    fn preface(&self) -> &Preface {
        // SAFETY: `Arena::add` makes every node that is asked for this, each after its preface.
        unsafe { &*((ptr::from_ref(self) as usize - size_of::<Preface>()) as *const Preface) }
    }

    pub fn checks(&self) -> &[Check] {
        // SAFETY: `Arena::add` wrote that many.
        unsafe { std::slice::from_raw_parts(self.first_check(), self.preface().check_count as _) }
    }

    pub fn is_forgotten(&self) -> &AtomicBool {
        &self.preface().is_forgotten
    }

    pub fn parent(&self) -> Option<&'static Self> {
        let offset = size_of::<Self>() + usize::from(self.position) * size_of::<Check>();
        // SAFETY: a branch's link is the address of that check in its parent.
        (self.shape == Shape::Branch).then(|| unsafe { &*((self.key.link - offset) as *const _) })
    }

    /// The return address in the key, if there is one.
    pub fn leading_address(&self) -> Option<usize> {
        let is_address = match self.parent() {
            Some(parent) => !parent.checks()[usize::from(self.position)].is_relative(),
            None => self.shape == Shape::Root,
        };
        is_address.then_some(self.key.word)
    }

    /// The innermost first. Uses the private heap.
    pub fn return_addresses(&self) -> Vec<usize> {
        let mut addresses = Vec::new();
        let (mut node, mut count) = (Some(self), self.checks().len());
        while let Some(current) = node {
            let checks = current.checks()[..count].iter().rev();
            addresses.extend(checks.filter_map(|check| check.return_address()));
            addresses.extend(current.leading_address());
            (node, count) = (current.parent(), current.position.into());
        }
        addresses.reverse();
        addresses
    }

    /// The return address of the call to the hook.
    pub fn call_site(&self) -> usize {
        let root = std::iter::successors(Some(self), |node| node.parent()).last();
        let root = root.unwrap_or(self);
        let first_of_list = || root.checks().first().map(|check| check.value());
        root.leading_address().or_else(first_of_list).unwrap_or(0)
    }
}

/// Nodes lie end to end from `start` to `end`.
struct Chunk {
    start: usize,
    end: AtomicUsize,
}

static CHUNKS: Chain<Chunk> = Chain::new();
static NEXT_ID: AtomicU32 = AtomicU32::new(StackId::UNKNOWN.0 + 1);

/// Every stack stored so far has a smaller id, and every later one does not.
pub fn next_id() -> StackId {
    StackId(NEXT_ID.load(Acquire))
}

const fn footprint(check_count: usize) -> usize {
    size_of::<Preface>() + size_of::<Node>() + (check_count + 1) * size_of::<Check>()
}

pub fn all() -> impl Iterator<Item = &'static Node> {
    CHUNKS.iter().flat_map(|chunk| {
        let (mut next, end) = (chunk.start, chunk.end.load(Acquire));
        std::iter::from_fn(move || {
            (next < end).then_some(())?;
            // SAFETY: a whole node is written before `end` moves past it.
            let node = unsafe { &*((next + size_of::<Preface>()) as *const Node) };
            next += footprint(node.checks().len());
            Some(node)
        })
    })
}

/// Where a new node goes in the tree.
pub struct Place {
    pub key: Key,
    pub shape: Shape,
    pub position: usize,
}

/// The right to add nodes. There is one, behind the depot's lock.
pub struct Arena {
    limit: usize,
    pub bytes: usize,
}

impl Arena {
    pub const fn new() -> Self {
        Self { limit: 0, bytes: 0 }
    }

    fn chunk_with_room(&mut self, size: usize) -> Option<&'static Chunk> {
        let newest = CHUNKS.iter().next();
        if let Some(chunk) = newest.filter(|chunk| chunk.end.load(Acquire) + size <= self.limit) {
            return Some(chunk);
        }
        let length = self.bytes.next_power_of_two().clamp(256 << 10, 8 << 20);
        let link = pages::map_dense(length)? as *mut Link<Chunk>;
        let start = link as usize + size_of::<Link<Chunk>>();
        self.limit = link as usize + length;
        let end = AtomicUsize::new(start);
        // SAFETY: the mapping is new, aligned and never unmapped.
        Some(CHUNKS.push(unsafe {
            link.write(Link::new(Chunk { start, end }));
            &*link
        }))
    }

    /// Fails when memory or ids run out.
    pub fn add(
        &mut self,
        place: Place,
        function: &'static Function,
        checks: impl Iterator<Item = Check> + Clone,
    ) -> Option<&'static Node> {
        let id = Some(next_id()).filter(|id| id.0 < StackId::LIMIT)?;
        let check_count = checks.clone().count();
        let chunk = self.chunk_with_room(footprint(check_count))?;
        let preface = chunk.end.load(Acquire) as *mut Preface;
        // SAFETY: the chunk has room for all of this, and nobody reads it before `end` moves.
        let node = unsafe {
            preface.write(Preface {
                check_count: check_count as u32,
                is_forgotten: AtomicBool::new(false),
            });
            let node = preface.add(1).cast::<Node>();
            node.write(Node {
                key: place.key,
                function,
                id,
                position: place.position as u16,
                shape: place.shape,
                is_mostly_relative: checks.clone().filter(|check| check.is_relative()).count()
                    > check_count / 5,
            });
            for (index, check) in checks.chain([Check::END]).enumerate() {
                node.add(1).cast::<Check>().add(index).write(check);
            }
            &*node
        };
        self.bytes += footprint(check_count);
        NEXT_ID.store(id.0 + 1, Release);
        chunk
            .end
            .store(preface as usize + footprint(check_count), Release);
        Some(node)
    }
}
