//! Whose code made the call behind each stack id. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::glibc;
use crate::python::context::Context;
use crate::python::{self, interpreter};
use crate::unwind::SiteId;
use crate::unwind::depot::{self, Node};
use crate::unwind::modules::{self, Module, Role};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum AllocatedBy {
    Program,
    /// The C or C++ runtime, either for itself or to hand to the program.
    Runtime,
    /// The loader or the allocator. The program never sees such a block, so it is never reported.
    System,
}

/// What a stack says of its blocks in a Python process.
#[derive(Clone, Copy, Default)]
pub struct PythonSite {
    /// They come from the interpreter's allocator: they are objects, or the storage of those.
    pub is_pythons: bool,
    pub has_frames: bool,
    /// Native code other than the interpreter's lies above the innermost Python frame.
    pub has_extension: bool,
    /// A thread of the `threading` module made them.
    pub is_in_thread: bool,
    pub is_importing: bool,
    /// None of the user's code has a part in that import, or the interpreter was starting.
    pub is_library_import: bool,
}

#[derive(Default)]
pub struct Sites {
    /// Empty unless the process has an interpreter.
    python: Vec<Cell<Option<PythonSite>>>,
    /// The types of the Python objects that are lost.
    types: RefCell<FxHashMap<SiteId, Option<String>>>,
    makers: Vec<Cell<Option<AllocatedBy>>>,
    /// In order of their start, each with the highest end so far.
    modules: Vec<(&'static Module, usize)>,
    first_since_fork: Option<SiteId>,
}

impl Sites {
    /// `first_since_fork` is for the child of a process that had other threads: the first id that
    /// was given out after the fork.
    pub fn collect(first_since_fork: Option<SiteId>) -> Self {
        let mut modules: Vec<_> = modules::all().map(|module| (module, 0)).collect();
        modules.sort_unstable_by_key(|(module, _)| module.span.start);
        let mut highest = 0;
        for (module, reach) in &mut modules {
            highest = module.span.end.max(highest);
            *reach = highest;
        }
        let makers = vec![Cell::new(None); depot::next_id().0 as usize];
        let python = interpreter::get().map(|_| vec![Cell::new(None); makers.len()]);
        Self {
            python: python.unwrap_or_default(),
            types: RefCell::default(),
            makers,
            modules,
            first_since_fork,
        }
    }

    pub fn node(&self, site: SiteId) -> Option<&'static Node> {
        ((site.0 as usize) < self.makers.len()).then(|| depot::with_id(site))?
    }

    /// The module that was at `address` when `stack` was stored.
    pub fn module_at(&self, address: usize, site: SiteId) -> Option<&'static Module> {
        let after = self
            .modules
            .partition_point(|(module, _)| module.span.start <= address);
        let candidates = self.modules[..after]
            .iter()
            .rev()
            .take_while(|(_, reach)| *reach > address);
        let mut candidates = candidates.map(|(module, _)| *module);
        candidates.find(|module| module.contains(address) && module.was_loaded_for(site))
    }

    #[inline]
    pub fn allocated_by(&self, site: SiteId) -> AllocatedBy {
        let Some(known) = self.makers.get(site.0 as usize) else {
            return AllocatedBy::Program;
        };
        let maker = known.get().unwrap_or_else(|| self.classify_caller(site));
        known.set(Some(maker));
        maker
    }

    #[inline(never)]
    fn classify_caller(&self, site: SiteId) -> AllocatedBy {
        let Some(node) = self.node(site) else {
            return AllocatedBy::Program;
        };
        let role_at = |address: usize| {
            self.module_at(address.wrapping_sub(1), site)
                .map(|module| module.role)
        };
        let copies_for_program = || {
            let caller = || {
                node.return_addresses()
                    .get(1)
                    .and_then(|&address| role_at(address))
            };
            glibc::code::is_string_copier(node.call_site()) && caller() != Some(Role::Runtime)
        };
        match role_at(node.call_site()) {
            _ if self.is_pythons(site) => AllocatedBy::Program,
            Some(Role::Loader | Role::Allocator | Role::Shim) => AllocatedBy::System,
            Some(Role::Runtime) if !copies_for_program() => AllocatedBy::Runtime,
            _ => AllocatedBy::Program,
        }
    }

    #[inline]
    pub fn python(&self, site: SiteId) -> PythonSite {
        let Some(known) = self.python.get(site.0 as usize) else {
            return PythonSite::default();
        };
        let found = known.get().or_else(|| self.examine_python(site));
        known.set(Some(found.unwrap_or_default()));
        found.unwrap_or_default()
    }

    #[inline]
    pub fn is_pythons(&self, site: SiteId) -> bool {
        self.python(site).is_pythons
    }

    #[inline(never)]
    fn examine_python(&self, site: SiteId) -> Option<PythonSite> {
        let (node, interpreter) = self.node(site).zip(interpreter::get())?;
        let context = Context::of(node);
        let is_library_import =
            python::is_shared_site(node) || context.is_some_and(Context::is_library_import);
        let is_extensions = |address: usize| {
            let module = self.module_at(address - 1, site);
            module.is_some_and(|it| it.role == Role::Program && !interpreter.owns(it))
        };
        let has_extension = || {
            let callers = node.return_addresses().into_iter();
            let mut inner = callers.take_while(|it| !interpreter.evaluator.contains(it));
            inner.any(is_extensions)
        };
        let is_pythons = python::is_object_allocator(node.function)
            || interpreter.module.contains(node.call_site());
        Some(PythonSite {
            is_pythons,
            has_frames: context.is_some(),
            has_extension: is_pythons && !is_library_import && has_extension(),
            is_in_thread: context.is_some_and(Context::is_in_thread),
            is_importing: context.is_some_and(|it| it.is_importing),
            is_library_import,
        })
    }

    /// Keeps the first name that is given for a site.
    pub fn note_type(&self, site: SiteId, name: impl FnOnce() -> Option<String>) {
        self.types
            .borrow_mut()
            .entry(site.unscoped())
            .or_insert_with(name);
    }

    pub fn has_type(&self, site: SiteId) -> bool {
        self.types.borrow().contains_key(&site.unscoped())
    }

    pub fn type_of(&self, site: SiteId) -> Option<String> {
        self.types.borrow().get(&site.unscoped())?.clone()
    }

    pub fn has_threaded_parent(&self) -> bool {
        self.first_since_fork.is_some()
    }

    /// Whether blocks from this stack were inherited from a parent whose other threads, with their
    /// registers, did not survive the fork.
    pub fn is_from_threaded_parent(&self, site: SiteId) -> bool {
        let site = site.unscoped();
        site != SiteId::UNKNOWN && self.first_since_fork.is_some_and(|first| site < first)
    }
}
