//! A stored stack, and the memory that holds all of them. Nodes never move or change, so they may
//! be read inside malloc, in a signal handler and with threads stopped.

use super::site::{EntryPoint, SiteId};
use super::trace::Probe;
use crate::sys::atomic::{AtomicBool, AtomicU32, AtomicU64};
use crate::sys::sparse::Lazy;
use crate::sys::{Span, pages};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The key under which the index has a node.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(C)]
pub struct Key {
    /// For a root, its call site. For a branch, the word that failed the parent's probe. For a list, a
    /// hash of its return addresses.
    pub word: usize,
    /// For a root, its entry point and stack depth. For a branch, the address of that probe. For a list,
    /// its entry point.
    pub link: usize,
}

/// No other key has this bit in its link.
const JOINED: usize = 2;

impl Key {
    #[inline(always)]
    pub fn joining(native: &'static Node, context: usize) -> Self {
        Self {
            word: context,
            link: ptr::from_ref(native) as usize | JOINED,
        }
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(u8)]
pub enum Shape {
    /// The first stack seen from its call site.
    Root,
    /// A stack that agrees with its parent's up to one probe, and keeps only what comes after.
    Branch,
    /// Plain return addresses, for a stack that cannot be recognised by probes.
    List,
    /// Another node's stack, with a context: the key has the two addresses.
    Joined,
}

/// Followed in memory by its probes and [`Probe::END`].
#[repr(C)]
pub struct Node {
    pub key: Key,
    pub function: &'static EntryPoint,
    pub number: u32,
    /// For a branch, which of the parent's probes it fails.
    pub position: u16,
    pub shape: Shape,
    /// As in code that keeps frame pointers.
    pub is_mostly_relative: bool,
}

/// Lies just before each node, so that the hot path's cache lines do not hold it.
#[repr(C, align(8))]
struct Preface {
    probe_count: u32,
    is_forgotten: AtomicBool,
}

impl Node {
    #[inline(always)]
    pub fn id(&self) -> SiteId {
        SiteId::of_stack(self.number)
    }

    #[inline(always)]
    pub fn first_probe(&self) -> *const Probe {
        (ptr::from_ref(self) as usize + size_of::<Self>()) as *const Probe
    }

    fn preface(&self) -> &Preface {
        // SAFETY: `Arena::add` makes every node that is asked for this, each after its preface.
        unsafe { &*((ptr::from_ref(self) as usize - size_of::<Preface>()) as *const Preface) }
    }

    pub fn probes(&self) -> &[Probe] {
        // SAFETY: `Arena::add` wrote that many.
        unsafe { std::slice::from_raw_parts(self.first_probe(), self.preface().probe_count as _) }
    }

    pub fn is_forgotten(&self) -> &AtomicBool {
        &self.preface().is_forgotten
    }

    pub fn parent(&self) -> Option<&'static Self> {
        let offset = size_of::<Self>() + usize::from(self.position) * size_of::<Probe>();
        // SAFETY: a branch's link is the address of that probe in its parent.
        (self.shape == Shape::Branch).then(|| unsafe { &*((self.key.link - offset) as *const _) })
    }

    /// The address of the Python frames that go with the stack.
    pub fn context(&self) -> Option<usize> {
        (self.shape == Shape::Joined).then_some(self.key.word)
    }

    /// The node that has the native frames.
    fn native(&self) -> &Self {
        match self.shape {
            // SAFETY: `Key::joining` made the link from a lasting node's address.
            Shape::Joined => unsafe { &*((self.key.link & !JOINED) as *const Self) },
            _ => self,
        }
    }

    /// The return address in the key, if there is one.
    pub fn leading_address(&self) -> Option<usize> {
        let is_address = match self.parent() {
            Some(parent) => !parent.probes()[usize::from(self.position)].is_relative(),
            None => self.shape == Shape::Root,
        };
        is_address.then_some(self.key.word)
    }

    /// The innermost first. Uses the private heap.
    pub fn return_addresses(&self) -> Vec<usize> {
        let mut addresses = Vec::new();
        let (mut node, mut count) = (Some(self.native()), self.native().probes().len());
        while let Some(current) = node {
            let probes = current.probes()[..count].iter().rev();
            addresses.extend(probes.filter_map(|probe| probe.return_address()));
            addresses.extend(current.leading_address());
            (node, count) = (current.parent(), current.position.into());
        }
        addresses.reverse();
        addresses
    }

    /// The return address of the call to the hook.
    pub fn call_site(&self) -> usize {
        let root = std::iter::successors(Some(self.native()), |node| node.parent()).last();
        let root = root.unwrap_or(self);
        let first_of_list = || root.probes().first().map(|probe| probe.value());
        root.leading_address().or_else(first_of_list).unwrap_or(0)
    }
}

static NEXT_ID: AtomicU32 = AtomicU32::new(SiteId::UNKNOWN.0 + 1);

/// Every stack stored so far has a smaller id, and every later one does not.
pub fn next_id() -> SiteId {
    SiteId::of_stack(NEXT_ID.load(Acquire))
}

const fn footprint(probe_count: usize) -> usize {
    size_of::<Preface>() + size_of::<Node>() + (probe_count + 1) * size_of::<Probe>()
}

const ID_CHUNK: usize = 1 << 12;
/// The address of each node.
static BY_ID: [Lazy<AtomicU64, ID_CHUNK>; (1 << SiteId::BITS) / ID_CHUNK] =
    [const { Lazy::new() }; _];

/// `None` for the unknown stack.
#[inline]
pub fn with_id(id: SiteId) -> Option<&'static Node> {
    let cell = &BY_ID.get(id.0 as usize / ID_CHUNK)?.get()?[id.0 as usize % ID_CHUNK];
    // SAFETY: a cell is zero, or the address of a whole node.
    unsafe { (cell.load(Acquire) as *const Node).as_ref() }
}

/// Where a new node goes in the tree.
pub struct Place {
    pub key: Key,
    pub shape: Shape,
    pub position: usize,
}

/// The right to add nodes. There is one, behind the depot's lock.
pub struct Arena {
    spare: Span,
    pub bytes: usize,
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            spare: 0..0,
            bytes: 0,
        }
    }

    fn take(&mut self, size: usize) -> Option<usize> {
        if self.spare.len() < size {
            let length = (self.bytes / 4)
                .next_power_of_two()
                .clamp(256 << 10, 8 << 20);
            self.spare = pages::map_dense(length).map(|start| start..start + length)?;
        }
        self.spare.start += size;
        self.bytes += size;
        Some(self.spare.start - size)
    }

    /// Fails when memory or ids run out.
    pub fn add(
        &mut self,
        place: Place,
        function: &'static EntryPoint,
        probes: impl Iterator<Item = Probe> + Clone,
    ) -> Option<&'static Node> {
        let id = Some(next_id()).filter(|id| id.0 < SiteId::LIMIT)?;
        let probe_count = probes.clone().count();
        let cell = &BY_ID[id.0 as usize / ID_CHUNK].get_or_map()?[id.0 as usize % ID_CHUNK];
        let preface = self.take(footprint(probe_count))? as *mut Preface;
        // SAFETY: there is room for all of this, and nobody knows of it yet.
        let node = unsafe {
            preface.write(Preface {
                probe_count: probe_count as u32,
                is_forgotten: AtomicBool::new(false),
            });
            let node = preface.add(1).cast::<Node>();
            node.write(Node {
                key: place.key,
                function,
                number: id.0,
                position: place.position as u16,
                shape: place.shape,
                is_mostly_relative: probes.clone().filter(|probe| probe.is_relative()).count()
                    > probe_count / 5,
            });
            for (index, probe) in probes.chain([Probe::END]).enumerate() {
                node.add(1).cast::<Probe>().add(index).write(probe);
            }
            &*node
        };
        cell.store(ptr::from_ref(node) as u64, Release);
        NEXT_ID.store(id.0 + 1, Release);
        Some(node)
    }
}
