//! Names addresses. Nothing is opened or looked up until a frame is asked for, and what was
//! looked up for one dump serves all the others.

pub mod authorship;
mod binary;
mod calls;
mod decompress;
mod demangle;
mod dwarf;
mod elf;
pub mod flow;
pub mod glibc;
mod identity;
pub mod names;
mod object;
mod python;
mod search;
mod stack;
mod symbol;
mod symbol_table;
mod variables;

pub use self::object::Object;
pub use calls::Callee;
use identity::Identity;
use leakshim_schema::Dump;
pub use search::{SearchPaths, directory};
pub use stack::{CallSite, Frame, Stack, StackKey, Stacks};
use std::collections::BTreeMap;
use std::rc::Rc;
pub use symbol::{Returns, Symbol, normalized};
pub use variables::{Storage, Variable};

/// The objects of all the dumps seen so far.
pub struct Symbolizer {
    search: Rc<SearchPaths>,
    objects: BTreeMap<Identity, Rc<Object>>,
}

impl Symbolizer {
    pub fn new(search: SearchPaths) -> Self {
        Self {
            search: Rc::new(search),
            objects: BTreeMap::new(),
        }
    }

    /// Prepares a dump's stacks for naming.
    pub fn stacks(&mut self, dump: &Dump) -> Stacks {
        let objects = dump.modules.iter().map(|module| {
            let id = self.objects.len();
            let entry = self.objects.entry(module.into());
            let new = |identity: &Identity| {
                Rc::new(Object::new(id, identity.clone(), self.search.clone()))
            };
            entry.or_insert_with_key(new).clone()
        });
        Stacks::new(dump, objects.collect())
    }

    /// A sentence for each object that was needed and could not be used.
    pub fn warnings(&self) -> Vec<String> {
        let objects = self.objects.values();
        objects.filter_map(|object| object.warning()).collect()
    }
}
