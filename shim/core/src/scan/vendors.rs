//! Which sites are the work of a device vendor's code. Safe code; runs in a check.

use super::pools::libraries::Libraries;
use super::sites::{AllocatedBy, Sites};
use crate::runtimes::inventory::{Item, MadeFor};
use crate::runtimes::{self, VendorCode};
use crate::sys::Span;
use crate::unwind::SiteId;
use crate::unwind::modules::{self, Module, Role};
use std::cell::Cell;

/// The innermost code of a stack that is not the system's, and the innermost that is not the vendor's
/// runtime either. `None` stands for the program.
type Callers = [Option<VendorCode>; 2];

pub struct Vendors<'a> {
    sites: &'a Sites,
    /// What has done the driver's work, where no file has the driver's name.
    unnamed_driver: Option<&'static Module>,
    /// By site id.
    known: Vec<Cell<Option<Callers>>>,
    /// Those that are loaded.
    pub modules: Vec<(Span, VendorCode)>,
    pub has_libraries: bool,
    caches: Libraries<'a>,
}

fn kind(module: &Module, unnamed_driver: Option<&Module>) -> Option<VendorCode> {
    let is_driver = unnamed_driver.is_some_and(|driver| driver.path == module.path);
    VendorCode::of(&module.path).or(is_driver.then_some(VendorCode::Driver))
}

impl<'a> Vendors<'a> {
    /// `None` if there is nothing of a vendor's in the process.
    pub fn new(sites: &'a Sites, has_used_runtime: bool) -> Option<Self> {
        let is_named = |module: &Module| VendorCode::of(&module.path) == Some(VendorCode::Driver);
        let unnamed_driver =
            runtimes::driver_module().filter(|_| has_used_runtime && !modules::all().any(is_named));
        let vendors =
            || modules::all().filter_map(|module| Some((module, kind(module, unnamed_driver)?)));
        (has_used_runtime || vendors().next().is_some()).then_some(())?;
        let loaded = vendors().filter(|(module, _)| module.is_loaded());
        Some(Self {
            sites,
            unnamed_driver,
            known: vec![Cell::new(None); crate::unwind::depot::next_id().0 as usize],
            modules: loaded
                .flat_map(|(module, kind)| module.parts().map(move |part| (part, kind)))
                .collect(),
            has_libraries: vendors().any(|(_, kind)| kind == VendorCode::Library),
            caches: Libraries::new(sites),
        })
    }

    #[inline]
    fn callers(&self, site: SiteId) -> Callers {
        let Some(known) = self.known.get(site.0 as usize) else {
            return [None; 2];
        };
        let callers = known.get().unwrap_or_else(|| self.work_out(site));
        known.set(Some(callers));
        callers
    }

    fn work_out(&self, site: SiteId) -> Callers {
        let addresses = self.sites.node(site).map(|node| node.return_addresses());
        let modules = addresses
            .iter()
            .flatten()
            .map(|address| self.sites.module_at(address - 1, site));
        let modules =
            modules.filter(|module| module.is_none_or(|module| module.role == Role::Program));
        let mut callers = modules.map(|module| kind(module?, self.unnamed_driver));
        let innermost = callers.clone().next().flatten();
        [
            innermost,
            callers
                .find(|&caller| caller != Some(VendorCode::Runtime))
                .flatten(),
        ]
    }

    #[inline]
    pub fn of_host_block(&self, site: SiteId) -> Option<VendorCode> {
        self.callers(site)[0]
    }

    /// Whether host blocks from this stack can hold the driver's. The loader's records are full of
    /// the bounds of mappings. It callocs those, and mallocs the program's thread-local variables.
    #[inline]
    pub fn may_hold(&self, site: SiteId) -> bool {
        let is_zeroed = || {
            self.sites
                .node(site)
                .is_some_and(|node| node.function.0 == c"calloc")
        };
        self.of_host_block(site).is_none()
            && !(self.sites.allocated_by(site) == AllocatedBy::System && is_zeroed())
    }

    /// Whether the driver, the vendor's runtime or a framework's cache over them made this host block
    /// for itself. Each has a record for every buffer, which grows when those do and holds none.
    #[inline]
    pub fn is_drivers_own(&self, site: SiteId) -> bool {
        matches!(
            self.of_host_block(site),
            Some(VendorCode::Driver | VendorCode::Runtime)
        ) || self.caches.have_made(site)
    }

    /// The vendor's code that asked for the resource on its own account, if any.
    pub fn of(&self, item: &Item) -> Option<VendorCode> {
        let is_for_caller = item.made_for == MadeFor::Caller;
        let maker = self.callers(item.allocation.site)[usize::from(is_for_caller)];
        // A file of another name may hold the program's own code too.
        maker.filter(|&maker| maker != VendorCode::Driver || self.unnamed_driver.is_none())
    }
}
