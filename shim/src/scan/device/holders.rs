//! Reads all that can hold a device block. Safe code; runs in a check.
//!
//! The driver has its own copy of every address and handle, so its data, threads, mappings and heap
//! blocks are left out. The host's blocks already have their verdicts, so each is read just once.

use super::graph::{Graph, Holder, Level};
use super::makers::Makers;
use crate::glibc::tls::StaticTls;
use crate::scan::blocks::{Blocks, Mark};
use crate::scan::memory::Memory;
use crate::scan::roots::{self, Roots};
use crate::scan::spans;
use crate::scan::stop::ThreadState;
use crate::sys::arch::PAGE;
use crate::sys::elf::Object;
use crate::sys::memory::ReadWords;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, WORD, link_map, loader};
use crate::track::gaps::Gap;
use crate::track::mappings::Owner;
use crate::track::thread_stacks::Registry;
use crate::unwind::modules::{self, Module, Role};
use leakshim_schema::{Nvidia, Resource};

/// Above this it pays to ask which pages of a block were ever written.
const SPARSE: usize = 64 * PAGE;

const ROOT: Holder = Holder {
    level: Level::Reachable,
    stack: None,
    is_library: false,
    leader: None,
};

/// What the host's roots were found from.
pub struct Surroundings<'a> {
    pub memory: &'a Memory<'a>,
    pub threads: &'a [ThreadState],
    pub registry: &'a Registry,
    pub owners: &'a [(Span, Owner)],
}

struct Reader<'a, 'b> {
    graph: &'a mut Graph<'b>,
    memory: &'a Memory<'a>,
    words: Vec<usize>,
}

pub fn credit_all(
    graph: &mut Graph<'_>,
    around: &Surroundings<'_>,
    blocks: &Blocks,
    makers: &Makers<'_>,
) {
    if graph
        .nodes
        .iter()
        .all(|node| node.level == Level::Reachable)
    {
        return;
    }
    let (roots, library_data) = programs_roots(graph, around, blocks, makers);
    let mut reader = Reader {
        graph,
        memory: around.memory,
        words: vec![0; PAGE / WORD],
    };
    roots
        .words
        .iter()
        .for_each(|&word| reader.graph.credit(word, &ROOT));
    roots
        .spans
        .iter()
        .for_each(|span| reader.read(span.clone(), &ROOT));
    reader.credit_registered_statics(blocks);
    let library = Holder {
        level: Level::Kept,
        is_library: true,
        ..ROOT
    };
    library_data
        .into_iter()
        .for_each(|span| reader.read(span, &library));
    blocks.for_each(|found| {
        let level = match found.mark() {
            Mark::Unreached | Mark::Own => return,
            Mark::Definite | Mark::Indirect => Level::Indirect,
            Mark::Possible => Level::Possible,
            _ => Level::Reachable,
        };
        if makers.may_hold(found.block.stack) {
            let stack = Some(found.block.stack);
            reader.read_block(
                found.block.span(),
                &Holder {
                    level,
                    stack,
                    ..ROOT
                },
            );
        }
    });
    reader.read_pending(None);
    for index in 0..reader.graph.nodes.len() {
        if reader.graph.nodes[index].level == Level::Unheld {
            reader.graph.nodes[index].level = Level::Definite;
            reader.graph.pending.push(index);
            reader.read_pending(Some(index));
        }
    }
}

/// The roots without what is NVIDIA's, and then the data of NVIDIA's libraries.
fn programs_roots(
    graph: &Graph<'_>,
    around: &Surroundings<'_>,
    blocks: &Blocks,
    makers: &Makers<'_>,
) -> (Roots, Vec<Span>) {
    let stack_of = |thread: &ThreadState| around.registry.stacks.get(&thread.pointer?);
    let is_programs =
        |thread: &&ThreadState| !stack_of(thread).is_some_and(|stack| stack.is_nvidias);
    let threads: Vec<ThreadState> = around.threads.iter().filter(is_programs).cloned().collect();
    let mut roots = roots::find(
        around.memory,
        blocks,
        &threads,
        around.registry,
        around.owners,
    );

    let libraries = makers
        .modules
        .iter()
        .filter(|(_, kind)| *kind == Nvidia::Library);
    let library_data = libraries
        .flat_map(|(module, _)| roots.spans.iter().map(|span| spans::overlap(span, module)));
    let library_data = library_data.filter(|span| !span.is_empty()).collect();

    let mut holes: Vec<Span> = makers
        .modules
        .iter()
        .map(|(span, _)| span.clone())
        .collect();
    // The loader remembers where things were mapped, and the driver's memory may be there now.
    let is_system = |module: &&Module| matches!(module.role, Role::Loader | Role::Runtime);
    let system = modules::all()
        .filter(|module| module.is_loaded())
        .filter(is_system);
    holes.extend(system.map(|module| module.span.clone()));
    // Those of the start-up lie among the main thread's TLS. No glibc has had a smaller record.
    let size = link_map::known_size().unwrap_or(1120);
    holes.extend(loader::objects().map(|object| object.link_map..object.link_map + size));
    holes.extend(constants(around.memory.mappings));
    let mappings = around
        .owners
        .iter()
        .filter(|(_, owner)| *owner == Owner::Nvidia);
    holes.extend(mappings.map(|(span, _)| span.clone()));
    let stacks = around
        .registry
        .stacks
        .values()
        .filter(|stack| stack.is_nvidias);
    holes.extend(stacks.map(|stack| stack.span.clone()));
    for object in loader::objects().filter(|object| is_nvidias(object, makers)) {
        let Ok(tls) = StaticTls::of(object) else {
            Gap::DriverTlsUnknown.open();
            continue;
        };
        let pointers = threads.iter().filter_map(|thread| thread.pointer);
        holes.extend(pointers.filter_map(|pointer| Some(tls?.in_thread(pointer))));
    }
    // What these hold is only as well held as they are.
    holes.extend(graph.nodes.iter().map(|node| node.contents.clone()));
    roots.spans.sort_unstable_by_key(|span| span.start);
    roots.spans = spans::subtract(std::mem::take(&mut roots.spans), holes);
    (roots, library_data)
}

fn is_nvidias(object: &Object, makers: &Makers<'_>) -> bool {
    let mut known = makers.modules.iter();
    Nvidia::of(object.path()).is_some() || known.any(|(span, _)| span.contains(&object.dynamic))
}

/// What lies before each module's variables was written only by the loader. Device addresses can be
/// as round as 0x200000000, which is also a pair of small ints, and type information is full of those.
fn constants(mappings: &[Mapping]) -> impl Iterator<Item = Span> {
    let files = mappings.chunk_by(|a, b| a.name == b.name);
    let modules = files.filter(|parts| parts.iter().any(|part| part.is_file() && part.executable));
    modules
        .flat_map(|parts| parts.iter().take_while(|part| !part.writable))
        .map(|part| part.span.clone())
}

impl Reader<'_, '_> {
    fn read(&mut self, span: Span, holder: &Holder) {
        let mut next = span.start.next_multiple_of(WORD);
        while next + WORD <= span.end {
            let wanted = ((span.end - next) / WORD).min(self.words.len());
            let count = self.memory.read(next, &mut self.words[..wanted]);
            self.words[..count]
                .iter()
                .for_each(|&word| self.graph.credit(word, holder));
            next += count * WORD;
            if count < wanted {
                next = (next + 1).next_multiple_of(PAGE);
            }
        }
    }

    fn read_block(&mut self, span: Span, holder: &Holder) {
        if span.len() < SPARSE {
            return self.read(span, holder);
        }
        for part in self.memory.written_parts(span) {
            self.read(part, holder);
        }
    }

    /// A static array needs no pointer to be reachable.
    fn credit_registered_statics(&mut self, blocks: &Blocks) {
        let is_static = |address| {
            let mut modules = modules::all();
            modules.any(|module| module.is_loaded() && module.span.contains(&address))
        };
        for index in 0..self.graph.nodes.len() {
            if let Some(block) = self.graph.nodes[index].block
                && block.resource == Resource::Registered
                && blocks.find(block.value).is_none()
                && is_static(block.value)
            {
                self.graph.raise(index, true, &ROOT);
            }
        }
    }

    fn read_pending(&mut self, leader: Option<usize>) {
        while let Some(index) = self.graph.pending.pop() {
            let node = &self.graph.nodes[index];
            let holder = Holder {
                level: node.level.max(Level::Indirect),
                stack: Some(node.stack),
                is_library: node.block.is_none(),
                leader,
            };
            let (contents, saved) = (node.contents.clone(), node.reclaimed);
            // Touching a page of managed memory that is on the device would fetch it.
            let parts = match node.block {
                Some(_) if !contents.is_empty() => self.memory.written_parts(contents),
                _ => vec![contents],
            };
            parts
                .into_iter()
                .for_each(|part| self.read_block(part, &holder));
            for &word in saved.iter().flat_map(|old| &old.pointers) {
                self.graph.credit(word, &holder);
            }
        }
    }
}
