//! Which stacks are NVIDIA's code at work. Safe code; runs in a check.

use crate::scan::sites::{Maker, Sites};
use crate::sys::Span;
use crate::track::device::block::Block;
use crate::track::device::driver;
use crate::unwind::StackId;
use crate::unwind::modules::{self, Module, Role};
use leakshim_schema::{Nvidia, Resource};
use std::cell::Cell;

/// The innermost code of a stack that is not the system's, and the innermost that is not the CUDA
/// runtime either. `None` stands for the program.
type Callers = [Option<Nvidia>; 2];

pub struct Makers<'a> {
    sites: &'a Sites,
    /// What has done the driver's work, where no file has the driver's name.
    unnamed_driver: Option<&'static Module>,
    /// By stack id.
    known: Vec<Cell<Option<Callers>>>,
    /// Those that are loaded.
    pub modules: Vec<(Span, Nvidia)>,
    pub has_libraries: bool,
}

fn kind(module: &Module, unnamed_driver: Option<&Module>) -> Option<Nvidia> {
    let is_driver = unnamed_driver.is_some_and(|driver| driver.path == module.path);
    Nvidia::of(&module.path).or(is_driver.then_some(Nvidia::Driver))
}

impl<'a> Makers<'a> {
    /// `None` if there is nothing of CUDA's in the process.
    pub fn new(sites: &'a Sites, has_used_cuda: bool) -> Option<Self> {
        let is_named = |module: &Module| Nvidia::of(&module.path) == Some(Nvidia::Driver);
        let unnamed_driver =
            driver::provider().filter(|_| has_used_cuda && !modules::all().any(is_named));
        let nvidias =
            || modules::all().filter_map(|module| Some((module, kind(module, unnamed_driver)?)));
        (has_used_cuda || nvidias().next().is_some()).then_some(())?;
        let loaded = nvidias().filter(|(module, _)| module.is_loaded());
        Some(Self {
            sites,
            unnamed_driver,
            known: vec![Cell::new(None); crate::unwind::depot::next_id().0 as usize],
            modules: loaded
                .map(|(module, kind)| (module.span.clone(), kind))
                .collect(),
            has_libraries: nvidias().any(|(_, kind)| kind == Nvidia::Library),
        })
    }

    #[inline]
    fn callers(&self, stack: StackId) -> Callers {
        let Some(known) = self.known.get(stack.0 as usize) else {
            return [None; 2];
        };
        let callers = known.get().unwrap_or_else(|| self.work_out(stack));
        known.set(Some(callers));
        callers
    }

    fn work_out(&self, stack: StackId) -> Callers {
        let addresses = self.sites.node(stack).map(|node| node.return_addresses());
        let modules = addresses
            .iter()
            .flatten()
            .map(|address| self.sites.module_at(address - 1, stack));
        let modules =
            modules.filter(|module| module.is_none_or(|module| module.role == Role::Program));
        let mut callers = modules.map(|module| kind(module?, self.unnamed_driver));
        let innermost = callers.clone().next().flatten();
        [
            innermost,
            callers
                .find(|&caller| caller != Some(Nvidia::Runtime))
                .flatten(),
        ]
    }

    #[inline]
    pub fn of_host_block(&self, stack: StackId) -> Option<Nvidia> {
        self.callers(stack)[0]
    }

    /// Whether host blocks from this stack can hold the driver's. The loader's records are full of
    /// the bounds of mappings. It callocs those, and mallocs the program's thread-local variables.
    #[inline]
    pub fn may_hold(&self, stack: StackId) -> bool {
        let is_zeroed = || {
            self.sites
                .node(stack)
                .is_some_and(|node| node.function.0 == c"calloc")
        };
        self.of_host_block(stack).is_none()
            && !(self.sites.maker(stack) == Maker::System && is_zeroed())
    }

    /// Whether the driver or the CUDA runtime made this host block for itself.
    #[inline]
    pub fn is_drivers_own(&self, stack: StackId) -> bool {
        matches!(
            self.of_host_block(stack),
            Some(Nvidia::Driver | Nvidia::Runtime)
        )
    }

    /// The CUDA runtime loads code and holds contexts for itself. All else is for its caller.
    pub fn of(&self, block: &Block) -> Option<Nvidia> {
        use Resource::*;
        let is_for_caller = !matches!(block.resource, Context | PrimaryContext | Module | Library);
        let maker = self.callers(block.stack)[usize::from(is_for_caller)];
        // A file of another name may hold the program's own code too.
        maker.filter(|&maker| maker != Nvidia::Driver || self.unnamed_driver.is_none())
    }
}
