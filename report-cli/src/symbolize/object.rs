//! An executable or library that a dump names, opened when it is first needed.

use super::binary::Binary;
use super::flow::{Fate, Route, Value};
use super::identity::Identity;
use super::{Callee, SearchPaths, Storage, Symbol, Variable};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

pub struct Object {
    /// Distinct for each object of one `Symbolizer`.
    pub id: usize,
    /// The path as the program saw it.
    pub path: String,
    identity: Identity,
    search: Rc<SearchPaths>,
    /// The error says why the file cannot be used.
    binary: OnceCell<Result<Binary, String>>,
    symbols: RefCell<HashMap<u64, Rc<[Symbol]>>>,
}

impl Object {
    pub(super) fn new(id: usize, identity: Identity, search: Rc<SearchPaths>) -> Self {
        Self {
            id,
            path: identity.path.to_string_lossy().into_owned(),
            identity,
            search,
            binary: OnceCell::new(),
            symbols: RefCell::default(),
        }
    }

    pub fn build_id(&self) -> Option<&str> {
        self.identity.build_id.as_deref()
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether the file was looked for, and is missing or is not the one that ran.
    pub fn is_unusable(&self) -> bool {
        matches!(self.binary.get(), Some(Err(_)))
    }

    pub(super) fn warning(&self) -> Option<String> {
        let (path, cause) = (&self.path, self.binary.get()?.as_ref().err()?);
        Some(format!(
            "{path} {cause}, so its frames are shown as offsets"
        ))
    }

    /// The vDSO is no file, so its absence is nothing to warn of.
    fn binary(&self) -> Option<&Binary> {
        if !self.identity.path.is_absolute() {
            return None;
        }
        let open = || Binary::open(&self.identity, &self.search);
        self.binary.get_or_init(open).as_ref().ok()
    }

    pub(super) fn symbols_at(&self, offset: u64) -> Rc<[Symbol]> {
        let look_up = || match self.binary() {
            Some(binary) => binary.symbols_at(offset).into(),
            None => [Symbol::default()].into(),
        };
        let mut known = self.symbols.borrow_mut();
        known.entry(offset).or_insert_with(look_up).clone()
    }

    pub fn variable_at(&self, storage: Storage, address: u64) -> Option<Variable> {
        self.binary()?.variable_at(storage, address)
    }

    pub(super) fn callee(&self, offset: u64) -> Callee {
        self.binary()
            .map_or(Callee::Unknown, |binary| binary.callee(offset))
    }

    pub(super) fn called_function(&self, offset: u64) -> Option<u64> {
        self.binary()?.called_function(offset)
    }

    pub(super) fn argument(&self, offset: u64, number: u8) -> Option<Value> {
        Some(self.binary()?.argument(offset, number))
    }

    pub(super) fn fate(&self, offset: u64, route: Route) -> Option<Rc<Fate>> {
        self.binary()?.fate(offset, route)
    }

    pub(super) fn has_code_at(&self, offset: u64, code: &[u8]) -> bool {
        self.binary()
            .is_some_and(|binary| binary.has_code_at(offset, code))
    }

    /// Whether the object imports or exports a global `operator new` or `operator delete`.
    pub fn links_to_cxx_operators(&self) -> bool {
        self.binary().is_some_and(Binary::links_to_cxx_operators)
    }

    /// Whether the object has its own copy of a global `operator new` or `operator delete`.
    pub fn defines_cxx_operators(&self) -> bool {
        self.binary().is_some_and(Binary::defines_cxx_operators)
    }
}
