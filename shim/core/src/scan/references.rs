//! Tells which pointers to Python's blocks are references that keep them alive. Safe code; runs in a
//! check.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Reachability, untagged};
use super::sites::Sites;
use super::tracer::Worklist;
use crate::heap::{Block, Family};
use crate::python::objects::Objects;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

pub struct References<'a> {
    pub objects: Objects<'a>,
    sites: &'a Sites,
    /// For each of pybind11's instances, its node in that library's registry.
    registered: RefCell<FxHashMap<usize, usize>>,
    /// What the weak references that have been read point to.
    pub referents: RefCell<Vec<usize>>,
}

impl<'a> References<'a> {
    /// `None` if the process has no interpreter.
    pub fn new(memory: &'a dyn Memory, sites: &'a Sites) -> Option<Self> {
        Some(Self {
            objects: Objects::new(memory)?,
            sites,
            registered: RefCell::default(),
            referents: RefCell::default(),
        })
    }

    /// What a word that points into a block counts as. References point past an object's hidden
    /// headers, so each counts as the block's start. The collector's links count as nothing.
    #[inline(never)]
    pub fn resolve(&self, word: usize, found: &BlockRef) -> Option<usize> {
        let block = &found.block;
        if found.reachability() == Reachability::Reachable || !self.sites.is_pythons(block.site) {
            return Some(word);
        }
        let is_dead = self.objects.is_collectors_link(word, block.span())
            || self.objects.is_spare_frame(block.span());
        (!is_dead && word == untagged(word)).then_some(block.address)
    }

    /// Adds a block to be read, without the pointers in it that are weak.
    #[inline(never)]
    pub fn add_block<T: Copy>(&self, block: &Block, tag: T, worklist: &mut Worklist<'_, T>) {
        let weak = match self.sites.is_pythons(block.site) {
            true => self.objects.referent_slot(block.span()).map(|slot| {
                self.referents
                    .borrow_mut()
                    .extend(self.objects.memory.word(slot));
                slot..slot + WORD
            }),
            false => self.registry_entry(block),
        };
        let Some(weak) = weak else {
            return worklist.add_block(block.span(), tag);
        };
        worklist.add_span(block.address..weak.start, tag);
        worklist.add_span(weak.end..block.span().end, tag);
    }

    /// pybind11 lists every instance in a hash table, by the address of its C++ object. The program's
    /// own table may look the same and own its values, so only one node for each instance is weak.
    fn registry_entry(&self, block: &Block) -> Option<Span> {
        (block.size == 3 * WORD && block.family == Family::New).then_some(())?;
        let [_, value, instance] = self.objects.memory.words(block.address)?;
        self.objects
            .is_pybind11_instance(instance, value)
            .then_some(())?;
        let first = *self
            .registered
            .borrow_mut()
            .entry(instance)
            .or_insert(block.address);
        (first == block.address).then(|| block.address + WORD..block.span().end)
    }
}
