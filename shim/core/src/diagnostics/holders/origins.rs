//! Sorts the roots by whose they are: a module's, a thread's, or neither. Runs in a check, but for
//! [`start`].

use crate::glibc::loader;
use crate::glibc::threads::tcb;
use crate::glibc::tls::{self, StaticTls};
use crate::python;
use crate::python::objects::Objects;
use crate::runtimes::VendorCode;
use crate::scan::Subject;
use crate::scan::roots::{Roots, Source, Trust};
use crate::scan::stop::ThreadState;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD, file, spans};
use crate::unwind::modules::{self, Module, Role};
use leakshim_schema::ThreadName;

/// As the dump's `HeldFrom`. A module comes with an address in its file, or an offset in its
/// thread-local data.
#[derive(Clone)]
pub enum Root {
    Global(&'static Module, usize),
    ThreadLocal(ThreadName, &'static Module, usize),
    ThreadData(ThreadName),
    Stack(ThreadName),
    /// A module's variable, as `module.name`.
    Python(String),
    Mapping(usize, String),
}

/// Roots that have one owner.
pub(super) struct Origin {
    /// With an address of zero, which stands for `base`.
    root: Root,
    base: usize,
    /// Registers and spans, with which of their words count.
    pub parts: Vec<(Trust, Vec<usize>, Vec<Span>)>,
}

impl Origin {
    fn add_words(&mut self, subject: &Subject<'_>, is_wanted: impl Fn(Source) -> bool) {
        let sets = subject
            .roots
            .sets
            .iter()
            .filter(|set| is_wanted(set.source));
        self.parts.splice(
            ..0,
            sets.map(|set| (set.trust, set.words.clone(), Vec::new())),
        );
    }

    /// Whether each of its words is a variable of its own.
    pub fn has_names(&self) -> bool {
        matches!(self.root, Root::Python(_))
    }

    pub fn root_at(&self, address: usize, memory: &dyn Memory) -> Root {
        let mut root = self.root.clone();
        match &mut root {
            Root::Global(_, offset) | Root::ThreadLocal(_, _, offset) => {
                *offset = address.wrapping_sub(self.base);
            }
            Root::Python(module) => {
                let name = Objects::new(memory).and_then(|objects| objects.key_of(address));
                *module += &format!(".{}", name.unwrap_or_default());
            }
            _ => {}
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

/// For each of [`Trust::ALL`], the roots' memory that has it, in order and apart.
struct RootMemory([Vec<Span>; Trust::ALL.len()]);

impl RootMemory {
    fn of(roots: &Roots) -> Self {
        Self(Trust::ALL.map(|trust| {
            let sets = roots.sets.iter().filter(|set| set.trust == trust);
            spans::union(sets.flat_map(|set| set.spans.clone()).collect())
        }))
    }

    fn without(&self, holes: Vec<Span>) -> Self {
        Self(
            self.0
                .clone()
                .map(|all| spans::subtract(all, holes.clone())),
        )
    }

    fn origin(&self, root: Root, base: usize, area: Span) -> Origin {
        let parts = Trust::ALL.into_iter().zip(&self.0).map(|(trust, all)| {
            let inside = spans::overlapping(all, &area).iter();
            let inside: Vec<Span> = inside.map(|span| spans::overlap(span, &area)).collect();
            (trust, Vec::new(), inside)
        });
        let parts = parts.filter(|(.., spans)| !spans.is_empty()).collect();
        Origin { root, base, parts }
    }
}

fn is_drivers(module: &Module) -> bool {
    matches!(
        VendorCode::of(&module.path),
        Some(VendorCode::Driver | VendorCode::Runtime)
    )
}

/// The data, mappings and stacks in which the driver keeps its own copy of every address.
fn drivers_memory(subject: &Subject<'_>) -> Vec<Span> {
    let world = subject.world;
    let tls_blocks = static_tls()
        .into_iter()
        .filter(|(module, _)| is_drivers(module));
    let tls_blocks = tls_blocks.flat_map(|(_, tls)| {
        let pointers = world.threads.iter().filter_map(|thread| thread.pointer);
        pointers.map(move |pointer| tls.in_thread(pointer))
    });
    let modules = modules::all().filter(|module| module.is_loaded() && is_drivers(module));
    let modules = modules.flat_map(Module::parts);
    modules
        .chain(subject.drivers_mappings())
        .chain(tls_blocks)
        .collect()
}

/// These lie in blocks, and are no roots to the classification. But a path from the interpreter's
/// own data would name nothing that the user knows.
fn python_variables(memory: &dyn Memory) -> Vec<Origin> {
    let modules = Objects::new(memory).map(python::modules::variables);
    let origins = modules.into_iter().flatten().map(|(name, slots)| {
        let spans = slots.into_iter().map(|slot| slot..slot + WORD).collect();
        Origin {
            root: Root::Python(name),
            base: 0,
            parts: vec![(Trust::All, Vec::new(), spans)],
        }
    });
    origins.collect()
}

/// All the roots but the driver's, those that tell a reader most first.
pub(super) fn by_rank(subject: &Subject<'_>) -> [Vec<Origin>; 6] {
    let Subject { memory, world, .. } = *subject;
    let all = RootMemory::of(&subject.roots).without(drivers_memory(subject));
    let [
        mut globals,
        mut tls_blocks,
        mut stacks,
        mut others,
        mut runtimes,
    ]: [Vec<Origin>; 5] = Default::default();

    let loaded = modules::all().filter(|module| module.is_loaded());
    for (module, part) in loaded.flat_map(|module| module.parts().map(move |part| (module, part))) {
        let mut origin = all.origin(Root::Global(module, 0), module.bias, part);
        let has_allocator = module.role != Role::Program;
        if has_allocator {
            // The allocator's own pointers lead into the ends of blocks.
            origin
                .parts
                .iter_mut()
                .for_each(|(trust, ..)| *trust = Trust::StartsOnly);
        }
        let rank = if has_allocator || VendorCode::of(&module.path).is_some() {
            &mut runtimes
        } else {
            &mut globals
        };
        rank.push(origin);
    }
    let static_tls = static_tls();
    let threads = world.threads.iter().enumerate();
    for (index, thread) in threads.filter(|&(index, _)| !subject.is_drivers_thread(index)) {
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
                    Role::Program => &mut tls_blocks,
                    _ => &mut runtimes,
                };
                rank.push(all.origin(root, block.start, block));
            }
            let table = tls::dtv(memory, pointer);
            for area in table.into_iter().chain([tcb(pointer)]) {
                tls_blocks.push(all.origin(Root::ThreadData(name.clone()), 0, area));
            }
            // The stacks of several threads can lie in one mapping, each below its TCB.
            if pointer > thread.stack_live_from {
                end = end.min(pointer);
            }
        }
        let mut origin = all.origin(Root::Stack(name), 0, thread.stack_live_from..end);
        origin.add_words(subject, |source| source == Source::Thread(index));
        stacks.push(origin);
    }

    let named = [&globals, &tls_blocks, &stacks, &runtimes]
        .into_iter()
        .flatten();
    let named = named.flat_map(|origin| &origin.parts);
    let rest = all.without(named.flat_map(|(.., spans)| spans.clone()).collect());
    for mapping in memory.mappings() {
        let name = String::from_utf8_lossy(&mapping.name).into_owned();
        let root = match subject.has_thread_stack(&mapping.span) && !world.is_stopped() {
            true => Root::Stack(ThreadName::default()),
            false => Root::Mapping(mapping.span.start, name),
        };
        others.push(rest.origin(root, 0, mapping.span.clone()));
    }
    let mut starting = rest.origin(Root::Stack(ThreadName::default()), 0, 0..0);
    starting.add_words(subject, |source| source == Source::NewThreads);
    others.push(starting);
    if let Some(shim) = modules::all().find(|module| module.role == Role::Shim) {
        let mut kept = rest.origin(Root::Global(shim, 0), 0, 0..0);
        kept.add_words(subject, |source| {
            matches!(source, Source::Shim | Source::Resources)
        });
        runtimes.push(kept);
    }
    [
        python_variables(memory),
        globals,
        tls_blocks,
        stacks,
        others,
        runtimes,
    ]
}
