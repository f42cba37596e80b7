//! Sorts the roots by whose they are: a module's, a thread's, or neither. Runs in a check, but for
//! [`start`].

use crate::glibc::threads::control_block;
use crate::glibc::tls::{self, StaticTls};
use crate::scan::memory::Memory;
use crate::scan::roots::Roots;
use crate::scan::spans;
use crate::scan::stop::{ThreadState, World};
use crate::sys::{Span, file, loader};
use crate::track::mappings::Owner;
use crate::track::thread_stacks::Registry;
use crate::unwind::modules::{self, Module, Role};
use leakshim_schema::{Nvidia, ThreadName};

/// As the dump's `HeldFrom`. A module comes with an address in its file, or an offset in its
/// thread-local data.
#[derive(Clone)]
pub enum Root {
    Global(&'static Module, usize),
    ThreadLocal(ThreadName, &'static Module, usize),
    ThreadData(ThreadName),
    Stack(ThreadName),
    Mapping(usize, String),
}

/// Roots that have one owner.
pub(super) struct Origin {
    /// With an address of zero, which stands for `base`.
    root: Root,
    base: usize,
    pub spans: Vec<Span>,
    pub words: Vec<usize>,
    pub has_allocator: bool,
}

impl Origin {
    pub fn root_at(&self, address: usize) -> Root {
        let mut root = self.root.clone();
        if let Root::Global(_, offset) | Root::ThreadLocal(_, _, offset) = &mut root {
            *offset = address.wrapping_sub(self.base);
        }
        root
    }
}

/// A module's data can hold blocks although no allocation's stack passes through its code.
pub fn start() {
    loader::objects().for_each(|object| _ = modules::note(object));
}

/// The modules that have static TLS.
fn static_tls() -> Vec<(&'static Module, StaticTls)> {
    let of = |module: &'static Module| {
        let object = loader::locate(module.span.start)?;
        Some((module, StaticTls::of(object).ok()??))
    };
    modules::all()
        .filter(|module| module.is_loaded())
        .filter_map(of)
        .collect()
}

fn name_of(thread: &ThreadState, pid: i32) -> ThreadName {
    let tid = thread.tid as u32;
    let name = file::read(format!("/proc/{pid}/task/{tid}/comm").as_bytes()).unwrap_or_default();
    let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
    ThreadName { tid, name }
}

/// The roots' memory, in order and apart.
struct RootMemory(Vec<Span>);

impl RootMemory {
    fn origin(&self, root: Root, base: usize, area: Span) -> Origin {
        let spans = spans::overlapping(&self.0, &area).iter();
        Origin {
            root,
            base,
            spans: spans.map(|span| spans::overlap(span, &area)).collect(),
            words: Vec::new(),
            has_allocator: false,
        }
    }
}

fn is_drivers(module: &Module) -> bool {
    matches!(
        Nvidia::of(&module.path),
        Some(Nvidia::Driver | Nvidia::Runtime)
    )
}

/// The data, mappings and stacks in which the driver keeps its own copy of every address.
fn drivers_memory(world: &World, registry: &Registry, owners: &[(Span, Owner)]) -> Vec<Span> {
    let locals = static_tls()
        .into_iter()
        .filter(|(module, _)| is_drivers(module));
    let locals = locals.flat_map(|(_, tls)| {
        let pointers = world.threads.iter().filter_map(|thread| thread.pointer);
        pointers.map(move |pointer| tls.in_thread(pointer))
    });
    let modules = modules::all().filter(|module| module.is_loaded() && is_drivers(module));
    let mappings = owners.iter().filter(|(_, owner)| *owner == Owner::Nvidia);
    let stacks = registry.stacks.values().filter(|stack| stack.is_nvidias);
    let spans = modules
        .map(|module| &module.span)
        .chain(mappings.map(|(span, _)| span));
    spans
        .chain(stacks.map(|stack| &stack.span))
        .cloned()
        .chain(locals)
        .collect()
}

/// All the roots but the driver's, those that tell a reader most first.
pub(super) fn by_rank(
    memory: &Memory<'_>,
    world: &World,
    roots: &Roots,
    registry: &Registry,
    owners: &[(Span, Owner)],
) -> [Vec<Origin>; 5] {
    let everything = [&roots.spans[..], &roots.libc_data].concat();
    let mut gaps = spans::subtract(std::iter::once(0..usize::MAX).collect(), everything);
    gaps.extend(drivers_memory(world, registry, owners));
    let all = RootMemory(spans::subtract(
        std::iter::once(0..usize::MAX).collect(),
        gaps,
    ));
    let [
        mut globals,
        mut locals,
        mut stacks,
        mut others,
        mut runtimes,
    ]: [Vec<Origin>; 5] = Default::default();

    for module in modules::all().filter(|module| module.is_loaded()) {
        let mut origin = all.origin(Root::Global(module, 0), module.bias, module.span.clone());
        origin.has_allocator = module.role != Role::Program;
        let rank = if origin.has_allocator || Nvidia::of(&module.path).is_some() {
            &mut runtimes
        } else {
            &mut globals
        };
        rank.push(origin);
    }
    let stack_of = |thread: &ThreadState| registry.stacks.get(&thread.pointer?);
    let is_programs =
        |thread: &&ThreadState| !stack_of(thread).is_some_and(|stack| stack.is_nvidias);
    let static_tls = static_tls();
    for thread in world.threads.iter().filter(is_programs) {
        let name = name_of(thread, world.pid);
        let mapping = memory.mapping_at(thread.stack_live_from);
        let mut end = mapping.map_or(0, |mapping| mapping.span.end);
        if let Some(pointer) = thread.pointer {
            for &(module, tls) in &static_tls {
                let (root, block) = (
                    Root::ThreadLocal(name.clone(), module, 0),
                    tls.in_thread(pointer),
                );
                // libc lists each thread-local object that has a destructor, but is not its holder.
                let rank = match module.role {
                    Role::Program => &mut locals,
                    _ => &mut runtimes,
                };
                rank.push(all.origin(root, block.start, block));
            }
            let table = tls::dtv(memory, pointer);
            for area in table.into_iter().chain([control_block(pointer)]) {
                locals.push(all.origin(Root::ThreadData(name.clone()), 0, area));
            }
            // The stacks of several threads can lie in one mapping, each below its control block.
            if pointer > thread.stack_live_from {
                end = end.min(pointer);
            }
        }
        let mut origin = all.origin(Root::Stack(name), 0, thread.stack_live_from..end);
        origin.words.clone_from(&thread.registers);
        stacks.push(origin);
    }

    let named = [&globals, &locals, &stacks, &runtimes]
        .into_iter()
        .flatten();
    let named = named.flat_map(|origin| origin.spans.clone()).collect();
    let rest = RootMemory(spans::subtract(all.0.clone(), named));
    for mapping in memory.mappings {
        let name = String::from_utf8_lossy(&mapping.name).into_owned();
        others.push(rest.origin(
            Root::Mapping(mapping.span.start, name),
            0,
            mapping.span.clone(),
        ));
    }
    let mut starting = rest.origin(Root::Stack(ThreadName::default()), 0, 0..0);
    let arguments = world
        .threads
        .iter()
        .filter(is_programs)
        .filter_map(stack_of)
        .map(|stack| stack.argument);
    starting
        .words
        .extend(arguments.chain(registry.launches.values().map(|launch| launch.argument)));
    others.push(starting);
    [globals, locals, stacks, others, runtimes]
}
