//! The roots: the memory and registers from which the program can reach blocks. Safe code; runs in a
//! check.
//!
//! Not every word there is the program's. glibc's own pointers and dead copies of addresses lie among
//! them, so the roots come in sets, each with a rule for which of its words count.
#![forbid(unsafe_code)]

use super::sites::{AllocatedBy, Sites};
use crate::allocator;
use crate::glibc::malloc;
use crate::heap::Block;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD};

#[derive(Default)]
pub struct Roots {
    pub sets: Vec<RootSet>,
    /// The part of the roots from which the C and C++ runtimes reach their own blocks.
    pub runtime: Vec<Span>,
    /// Why these roots may include memory that is dead.
    pub doubts: Vec<&'static str>,
}

pub struct RootSet {
    pub source: Source,
    pub trust: Trust,
    /// Registers, and other values that are not in the program's memory.
    pub words: Vec<usize>,
    pub spans: Vec<Span>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Source {
    /// Variables, stacks and mappings. The spans are in order and apart.
    Memory,
    /// libc's data, and its frames on the stacks.
    Libc,
    /// The registers and the argument of the thread with this index, and a stack of its that lies
    /// outside `Memory`.
    Thread(usize),
    /// The arguments of threads that have not begun to run.
    NewThreads,
    /// What the shim keeps for the program: its callbacks' data, and blocks inside `realloc`.
    Shim,
    /// Pinned and managed memory, even after its context has gone.
    Resources,
}

/// Which of the words that point into a host block hold it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Trust {
    All,
    /// glibc's malloc points to chunks, and a chunk begins in the last word of the block before it.
    NotChunks,
    /// glibc's main arena lies somewhere among them, and may point anywhere inside a block.
    StartsOnly,
    /// Frames in which libc waits have unused slots, with pointers from earlier calls still in them.
    /// Only pointers to blocks that libc itself allocated count there.
    RuntimeBlocks,
}

impl Trust {
    pub const ALL: [Self; 4] = [
        Self::All,
        Self::NotChunks,
        Self::StartsOnly,
        Self::RuntimeBlocks,
    ];

    #[inline(always)]
    pub fn admits(self, word: usize, block: &Block, sites: &Sites) -> bool {
        let is_chunk = || {
            let end = block.address + malloc::least_usable_size(block.size);
            allocator::is_glibc() && word == end - WORD && !allocator::slabs::contains(word)
        };
        match self {
            Self::All => true,
            Self::NotChunks => !is_chunk(),
            Self::StartsOnly => word == block.address,
            Self::RuntimeBlocks => {
                sites.allocated_by(block.site) != AllocatedBy::Program && !is_chunk()
            }
        }
    }
}

impl Roots {
    pub fn add(&mut self, source: Source, trust: Trust, words: Vec<usize>, spans: Vec<Span>) {
        self.sets.push(RootSet {
            source,
            trust,
            words,
            spans,
        });
    }
}

pub fn may_hold_pointers(mapping: &Mapping) -> bool {
    let starts = |prefix: &str| mapping.name.starts_with(prefix.as_bytes());
    // Reading a device's memory can be slow, or have effects.
    let is_device = starts("/dev/")
        && !starts("/dev/zero")
        && !starts("/dev/shm/")
        && !starts("/dev/hugepages/");
    let is_special = ["[v", "anon_inode:", "socket:", "/dmabuf", "/sys/", "/proc/"]
        .into_iter()
        .any(starts);
    let is_constant =
        !mapping.writable && (mapping.shared || mapping.executable && mapping.is_file());
    mapping.readable && !is_device && !is_special && !is_constant
}
