//! Reads all that can hold a resource. Safe code; runs in a check.
//!
//! The driver has its own copy of every address and handle, so its data, threads, mappings and heap
//! blocks are left out. The host's blocks already have their verdicts, so each is read just once.

use super::graph::{Graph, Holder, Level};
use super::targets::ResourceIndex;
use crate::gaps::Gap;
use crate::glibc::tls::StaticTls;
use crate::glibc::{link_map, loader};
use crate::runtimes::VendorCode;
use crate::scan::Subject;
use crate::scan::blocks::{Blocks, Reachability};
use crate::scan::roots::Source;
use crate::scan::tracer::{BATCH_SPANS, Order, Tracer};
use crate::scan::vendors::Vendors;
use crate::sys::elf::Object;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, spans};
use crate::unwind::modules::{self, Module, Role};
use leakshim_schema::Space;

struct Search<'a, 'b> {
    graph: &'a mut Graph<'b>,
    index: &'a ResourceIndex,
    tracer: Tracer<'a, Holder>,
    /// The roots that lie in memory, in order. Nothing else of a mapping is ever read.
    mapped_roots: Vec<Span>,
}

/// Gives every node its final level.
pub fn run(
    graph: &mut Graph<'_>,
    index: &ResourceIndex,
    subject: &Subject<'_>,
    vendors: &Vendors<'_>,
) {
    if graph.is_settled() {
        return;
    }
    let tracer = Tracer::new(subject.memory, Order::BreadthFirst);
    let mut search = Search {
        graph,
        index,
        tracer,
        mapped_roots: Vec::new(),
    };
    search.read_roots(subject, vendors);
    search.read_host_blocks(&subject.blocks, vendors);
    search.read_pending(None);
    // What is left is lost. Each in turn leads the nodes that only it holds.
    for leader in 0..search.graph.nodes.len() {
        if search.graph.nodes[leader].level == Level::Unheld {
            search.graph.nodes[leader].level = Level::Definite;
            search.graph.pending.push(leader);
            search.read_pending(Some(leader));
        }
    }
}

impl Search<'_, '_> {
    fn read(&mut self, words: &[usize], spans: &[Span], holder: Holder) {
        self.tracer
            .read(words, spans, holder, self.index, |word, _| {
                self.graph.credit(self.index, word.value, &word.tag)
            });
    }

    fn read_worklist(&mut self) {
        self.tracer.follow(self.index, |word, _| {
            self.graph.credit(self.index, word.value, &word.tag)
        });
    }

    fn read_roots(&mut self, subject: &Subject<'_>, vendors: &Vendors<'_>) {
        let mut holes = not_the_programs(subject, vendors);
        // What these hold is only as well held as they are.
        holes.extend(self.graph.nodes.iter().map(|node| node.contents.clone()));
        let holes = spans::union(holes);
        let in_memory = subject
            .roots
            .sets
            .iter()
            .filter(|set| set.source == Source::Memory);
        self.mapped_roots = spans::union(in_memory.flat_map(|set| set.spans.clone()).collect());
        for set in &subject.roots.sets {
            let is_programs = match set.source {
                Source::Memory | Source::NewThreads | Source::Shim => true,
                Source::Thread(index) => !subject.is_drivers_thread(index),
                Source::Libc | Source::Resources => false,
            };
            if !is_programs {
                continue;
            }
            for span in &set.spans {
                let holes = spans::overlapping(&holes, span).to_vec();
                self.read(
                    &[],
                    &spans::subtract(vec![span.clone()], holes),
                    Holder::ROOT,
                );
            }
            self.read(&set.words, &[], Holder::ROOT);
        }
        self.credit_registered_statics(&subject.blocks);

        let library = Holder {
            level: Level::Kept,
            is_library: true,
            ..Holder::ROOT
        };
        let libraries = vendors
            .modules
            .iter()
            .filter(|(_, code)| *code == VendorCode::Library);
        for (module, _) in libraries {
            for set in subject
                .roots
                .sets
                .iter()
                .filter(|set| set.source == Source::Memory)
            {
                let data = spans::overlapping(&set.spans, module).iter();
                let data: Vec<Span> = data.map(|span| spans::overlap(span, module)).collect();
                self.read(&[], &data, library);
            }
        }
    }

    /// A static array needs no pointer to be reachable.
    fn credit_registered_statics(&mut self, blocks: &Blocks) {
        let is_static = |address| {
            let mut modules = modules::all();
            modules.any(|module| module.is_loaded() && module.contains(address))
        };
        for index in 0..self.graph.nodes.len() {
            if let Some(item) = self.graph.nodes[index]
                .item
                .filter(|item| item.is_host_memory)
                && blocks.find(item.allocation.address).is_none()
                && is_static(item.allocation.address)
            {
                self.graph.raise(index, true, &Holder::ROOT);
            }
        }
    }

    fn read_host_blocks(&mut self, blocks: &Blocks, vendors: &Vendors<'_>) {
        if self.graph.is_settled() {
            return;
        }
        blocks.for_each(|found| {
            let level = match found.reachability() {
                _ if self.graph.is_settled() => return,
                Reachability::Unreached | Reachability::Own => return,
                Reachability::Definite | Reachability::Indirect => Level::Indirect,
                Reachability::Possible => Level::Possible,
                _ => Level::Reachable,
            };
            if vendors.may_hold(found.block.site) {
                let site = Some(found.block.site);
                let holder = Holder {
                    level,
                    site,
                    ..Holder::ROOT
                };
                self.tracer.worklist.add_block(found.block.span(), holder);
            }
            if self.tracer.worklist.len() >= BATCH_SPANS {
                self.read_worklist();
            }
        });
        self.read_worklist();
    }

    fn read_pending(&mut self, leader: Option<usize>) {
        while let Some(index) = self
            .graph
            .pending
            .pop()
            .filter(|_| !self.graph.is_settled())
        {
            let node = &self.graph.nodes[index];
            let holder = Holder {
                level: node.level.max(Level::Indirect),
                site: Some(node.site),
                is_library: node.item.is_none(),
                leader,
            };
            let (contents, saved) = (node.contents.clone(), node.saved_pointers());
            match node.item {
                _ if contents.is_empty() => {}
                Some(item) if item.allocation.space == Space::Mappings => {
                    for part in spans::overlapping(&self.mapped_roots, &contents) {
                        let part = spans::overlap(part, &contents);
                        self.tracer.worklist.add_span(part, holder);
                    }
                }
                // Touching a page of managed memory that is on the device would fetch it.
                Some(_) => self.tracer.worklist.add_written_parts(contents, holder),
                None => self.tracer.worklist.add_block(contents, holder),
            }
            self.read_worklist();
            self.read(saved, &[], holder);
        }
    }
}

/// The roots' memory that is the vendor's or the loader's.
fn not_the_programs(subject: &Subject<'_>, vendors: &Vendors<'_>) -> Vec<Span> {
    let mut holes: Vec<Span> = subject.drivers_mappings().collect();
    holes.extend(vendors.modules.iter().map(|(span, _)| span.clone()));
    // The loader remembers where things were mapped, and the driver's memory may be there now.
    let is_system = |module: &&Module| matches!(module.role, Role::Loader | Role::Runtime);
    let system = modules::all()
        .filter(|module| module.is_loaded())
        .filter(is_system);
    holes.extend(system.flat_map(Module::parts));
    // The `link_map`s of the start-up lie among the main thread's TLS.
    holes.extend(loader::objects().map(|object| link_map::span(object.link_map)));
    holes.extend(constants(subject.memory.mappings()));
    for object in loader::objects().filter(|object| is_vendors(object, vendors)) {
        let Ok(tls) = StaticTls::of(object) else {
            Gap::DriverTlsUnknown.open();
            continue;
        };
        let pointers = subject
            .world
            .threads
            .iter()
            .filter_map(|thread| thread.pointer);
        holes.extend(pointers.filter_map(|pointer| Some(tls?.in_thread(pointer))));
    }
    holes
}

fn is_vendors(object: &Object, vendors: &Vendors<'_>) -> bool {
    let mut known = vendors.modules.iter();
    VendorCode::of(object.path()).is_some() || known.any(|(span, _)| span.contains(&object.dynamic))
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
