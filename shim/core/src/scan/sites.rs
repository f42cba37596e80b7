//! Whose code made the call behind each stack id. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::glibc;
use crate::unwind::SiteId;
use crate::unwind::depot::{self, Node};
use crate::unwind::modules::{self, Module, Role};
use std::cell::Cell;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum AllocatedBy {
    Program,
    /// The C or C++ runtime, either for itself or to hand to the program.
    Runtime,
    /// The loader or the allocator. The program never sees such a block, so it is never reported.
    System,
}

#[derive(Default)]
pub struct Sites {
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
        Self {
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
            Some(Role::Loader | Role::Allocator | Role::Shim) => AllocatedBy::System,
            Some(Role::Runtime) if !copies_for_program() => AllocatedBy::Runtime,
            _ => AllocatedBy::Program,
        }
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
