//! The libraries that do nothing but run a pool, such as PyTorch's `libc10_cuda.so`. Their data and
//! the heap blocks that their code makes are all the pool's records. Safe code; runs in a check.

use crate::runtimes::pools;
use crate::scan::sites::Sites;
use crate::sys::Span;
use crate::unwind::modules::{self, Module, Role};
use crate::unwind::{SiteId, depot};
use std::cell::Cell;

pub struct Libraries<'a> {
    sites: &'a Sites,
    modules: Vec<&'static Module>,
    /// By the stack's number. It is empty if there is no such library.
    known: Vec<Cell<Option<bool>>>,
}

impl<'a> Libraries<'a> {
    pub fn new(sites: &'a Sites) -> Self {
        let is_one = |module: &&Module| module.is_loaded() && pools::is_library(&module.path);
        let modules: Vec<_> = modules::all().filter(is_one).collect();
        let stacks = modules.first().map_or(0, |_| depot::next_id().0);
        Self {
            sites,
            modules,
            known: vec![Cell::new(None); stacks as usize],
        }
    }

    pub fn data(&self) -> impl Iterator<Item = Span> {
        self.modules.iter().flat_map(|module| module.parts())
    }

    /// Whether one of them allocated the host blocks of this site, if need be through the C++ runtime.
    #[inline]
    pub fn have_made(&self, site: SiteId) -> bool {
        self.known.get(site.0 as usize).is_some_and(|known| {
            let answer = known.get().unwrap_or_else(|| self.work_out(site));
            known.set(Some(answer));
            answer
        })
    }

    fn work_out(&self, site: SiteId) -> bool {
        let addresses = self.sites.node(site).map(|node| node.return_addresses());
        let addresses = addresses.iter().flatten();
        let mut callers = addresses.map(|address| self.sites.module_at(address - 1, site));
        let caller = callers.find(|module| module.is_none_or(|it| it.role == Role::Program));
        let is_one = |caller: &Module| self.modules.iter().any(|&it| std::ptr::eq(it, caller));
        caller.flatten().is_some_and(is_one)
    }
}
