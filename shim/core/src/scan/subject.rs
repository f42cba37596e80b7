//! All that a check learns of the stopped process before it follows any pointer. Safe code; runs in
//! a check.
#![forbid(unsafe_code)]

use super::blocks::Blocks;
use super::find_roots;
use super::pools;
use super::process_memory::ProcessMemory;
use super::python;
use super::roots::{Roots, Source, Trust};
use super::sites::Sites;
use super::stacks::Stacks;
use super::stop::{ThreadState, World};
use super::system::{Process, SystemResources};
use super::vendors::Vendors;
use crate::gaps::Gap;
use crate::glibc::threads::tcb;
use crate::heap::table::Leaf;
use crate::mappings::{self, Owner};
use crate::python::objects::Objects;
use crate::runtimes;
use crate::runtimes::inventory::Inventory;
use crate::sys::Span;
use crate::sys::memory::Memory;
use crate::sys::procfs::{self, Mapping};
use crate::threads::thread_stacks::{self, Registry};

/// The error says why the check is incomplete.
pub fn read_mappings() -> Result<Vec<Mapping>, String> {
    procfs::mappings("thread-self")
        .map_err(|cause| format!("no block was classified, as /proc cannot be read: {cause}"))
}

/// The process under a check. The classification and the search for holders all start from it.
pub struct Subject<'a> {
    pub world: &'a World,
    pub memory: &'a dyn Memory,
    pub blocks: Blocks<'a>,
    pub roots: Roots,
    pub sites: &'a Sites,
    /// If the program has used a runtime such as CUDA.
    pub inventory: Option<&'a Inventory>,
    /// If it has, or if any of a vendor's code is in the process.
    pub vendors: Option<Vendors<'a>>,
    pub system: SystemResources,
    registry: Registry,
    owners: Vec<(Span, Owner)>,
}

impl Subject<'_> {
    /// The error says why the check is incomplete.
    pub fn examine<T>(
        world: &World,
        mappings: &[Mapping],
        sites: &Sites,
        inventory: Option<&Inventory>,
        work: impl FnOnce(&Subject<'_>) -> T,
    ) -> Result<T, String> {
        let (Some(registry), Some(owners)) = (thread_stacks::snapshot(), mappings::all()) else {
            let reason = "no block was classified, as the process ended while it was creating a \
                          thread or a mapping";
            return Err(reason.into());
        };
        let memory = &ProcessMemory::open(mappings, world.is_stopped());
        let (mut blocks, census) = (Blocks::index(memory, Leaf::all()), runtimes::pools()?);
        census.iter().try_for_each(|it| blocks.add_pooled(it))?;
        let stacks = Stacks {
            memory,
            threads: &world.threads,
            registry: &registry,
        };
        let mut roots = find_roots::find(&stacks, &blocks, &owners, sites, inventory);
        if let Some(objects) = Objects::new(memory) {
            let addresses = python::addresses_in_ints(&blocks, sites, objects);
            roots.add(Source::Memory, Trust::StartsOnly, addresses, Vec::new());
        }
        let masked = pools::prepare(census.as_ref(), memory, &blocks, sites, &mut roots);
        let memory: &dyn Memory = match &masked {
            Some(masked) => masked,
            None => memory,
        };
        let vendors = Vendors::new(sites, inventory.is_some());
        let system = SystemResources::of(&Process {
            world,
            memory,
            blocks: &blocks,
            sites,
            registry: &registry,
        })?;
        Ok(work(&Subject {
            world,
            memory,
            blocks,
            roots,
            sites,
            inventory,
            vendors,
            system,
            registry,
            owners,
        }))
    }

    /// The same for work that comes before a check, which will say what is wrong if this fails.
    pub fn try_examine<T>(
        world: &World,
        sites: &Sites,
        inventory: Option<&Inventory>,
        work: impl FnOnce(&Subject<'_>) -> T,
    ) -> Option<T> {
        (!Gap::HiddenAllocator.is_open()).then_some(())?;
        Self::examine(world, &read_mappings().ok()?, sites, inventory, work).ok()
    }

    /// The runtime's resources, and then the operating system's.
    pub fn inventories(&self) -> impl Iterator<Item = &Inventory> {
        self.inventory.into_iter().chain([&self.system.inventory])
    }

    /// Whether the vendor's code started the thread with this index.
    pub fn is_drivers_thread(&self, index: usize) -> bool {
        let ThreadState { pointer, .. } = self.world.threads[index];
        let stack = pointer.and_then(|pointer| self.registry.stacks.get(&pointer));
        stack.is_some_and(|stack| stack.is_drivers)
    }

    /// Whether the stack of a thread, live or finished, ends in this span.
    pub fn has_thread_stack(&self, span: &Span) -> bool {
        let mut stacks = self.registry.stacks.values();
        stacks.any(|stack| span.contains(&stack.span.end.wrapping_sub(1)))
    }

    /// The mappings that the vendor's code made, and the stacks and TCBs of its threads.
    pub fn drivers_mappings(&self) -> impl Iterator<Item = Span> {
        let owned = self
            .owners
            .iter()
            .filter(|(_, owner)| *owner == Owner::Driver);
        let stacks = self
            .registry
            .stacks
            .iter()
            .filter(|(_, stack)| stack.is_drivers);
        let stacks = stacks.map(|(&pointer, stack)| stack.span.start..tcb(pointer).end);
        owned.map(|(span, _)| span.clone()).chain(stacks)
    }
}
