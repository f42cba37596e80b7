//! Whose code made the call behind each stack id. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::glibc;
use crate::unwind::StackId;
use crate::unwind::depot::{self, Node};
use crate::unwind::modules::{self, Module, Role};
use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Maker {
    Program,
    /// The C or C++ runtime, either for itself or to hand to the program.
    Runtime,
    /// The loader or the allocator. The program never sees such a block, so it is never reported.
    System,
}

/// In the child of a process that had other threads, the first id of a stack stored after the fork.
pub static FIRST_OWN_STACK: AtomicU32 = AtomicU32::new(0);

pub struct Sites {
    nodes: Vec<Option<&'static Node>>,
    makers: Vec<Cell<Option<Maker>>>,
    /// In order of their start, each with the highest end so far.
    modules: Vec<(&'static Module, usize)>,
}

impl Sites {
    pub fn collect() -> Self {
        let mut nodes = vec![None; depot::next_id().0 as usize];
        for node in depot::all() {
            if let Some(slot) = nodes.get_mut(node.id.0 as usize) {
                *slot = Some(node);
            }
        }
        let mut modules: Vec<_> = modules::all().map(|module| (module, 0)).collect();
        modules.sort_unstable_by_key(|(module, _)| module.span.start);
        let mut highest = 0;
        for (module, reach) in &mut modules {
            highest = module.span.end.max(highest);
            *reach = highest;
        }
        let makers = vec![Cell::new(None); nodes.len()];
        Self {
            nodes,
            makers,
            modules,
        }
    }

    pub fn node(&self, stack: StackId) -> Option<&'static Node> {
        *self.nodes.get(stack.0 as usize)?
    }

    /// The module that was at `address` when `stack` was stored.
    pub fn module_at(&self, address: usize, stack: StackId) -> Option<&'static Module> {
        let after = self
            .modules
            .partition_point(|(module, _)| module.span.start <= address);
        let candidates = self.modules[..after]
            .iter()
            .rev()
            .take_while(|(_, reach)| *reach > address);
        let mut candidates = candidates.map(|(module, _)| *module);
        candidates.find(|module| module.span.contains(&address) && module.was_loaded_for(stack))
    }

    #[inline]
    pub fn maker(&self, stack: StackId) -> Maker {
        let Some(known) = self.makers.get(stack.0 as usize) else {
            return Maker::Program;
        };
        let maker = known.get().unwrap_or_else(|| self.work_out_maker(stack));
        known.set(Some(maker));
        maker
    }

    #[inline(never)]
    fn work_out_maker(&self, stack: StackId) -> Maker {
        let Some(node) = self.node(stack) else {
            return Maker::Program;
        };
        let role_at = |address: usize| {
            self.module_at(address.wrapping_sub(1), stack)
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
            Some(Role::Loader | Role::Allocator | Role::Shim) => Maker::System,
            Some(Role::Runtime) if !copies_for_program() => Maker::Runtime,
            _ => Maker::Program,
        }
    }

    /// Whether blocks from this stack were inherited from a parent whose other threads, with their
    /// registers, did not survive the fork.
    pub fn is_from_threaded_parent(stack: StackId) -> bool {
        stack != StackId::UNKNOWN && stack.0 < FIRST_OWN_STACK.load(Relaxed)
    }
}
