//! Verdicts for device blocks, pinned memory and handles, and which records are NVIDIA's own.
//! Safe code; runs in a check, and does nothing in a process without CUDA.
#![forbid(unsafe_code)]

mod graph;
mod holders;
mod makers;

use super::blocks::Blocks;
use super::diagnosis::Diagnosis;
use super::memory::Memory;
use super::roots::Roots;
use super::sites::Sites;
use super::spans;
use super::tally::Tally;
use crate::track::device::guards::Unchecked;
use crate::track::device::ledger::{self, Snapshot};
use crate::unwind::StackId;
use graph::{Graph, Level, Node};
pub use holders::Surroundings;
use leakshim_schema::{CudaDetails, Heap, Kind, Nvidia, Origin, Record, Resource};
pub(super) use makers::Makers;
use rustc_hash::{FxHashMap, FxHashSet};

/// Stacks are named by the shim's own ids throughout.
#[derive(Default)]
pub struct CudaFindings {
    /// By space, with one record for each block. `None` if the program has not used CUDA.
    pub heaps: Option<[Heap; 4]>,
    pub unchecked: Unchecked,
    /// For those host stacks whose blocks may be NVIDIA's own.
    host_origins: FxHashMap<StackId, Origin>,
}

impl CudaFindings {
    pub fn of_host_record(&self, stack: StackId) -> CudaDetails {
        CudaDetails {
            origin: self.host_origins.get(&stack).copied(),
            ..CudaDetails::default()
        }
    }
}

/// What the driver has handed out, as it was when the threads were stopped.
pub struct Holdings(Option<Snapshot>);

impl Holdings {
    pub fn collect(incomplete: &mut Vec<String>) -> Self {
        let snapshot = ledger::is_in_use().then(ledger::snapshot);
        if let Some(None) = snapshot {
            let reason =
                "no device block was classified, as the process ended while it was recording one";
            incomplete.push(reason.into());
        }
        Self(snapshot.flatten())
    }

    /// Pinned and managed memory holds host blocks, wherever the driver has put it, and even after
    /// its context has gone.
    pub fn add_roots(&self, memory: &Memory<'_>, roots: &mut Roots) {
        let Some(snapshot) = &self.0 else { return };
        let readable = snapshot
            .live
            .iter()
            .filter(|block| block.is_host_readable());
        let mut parts: Vec<_> = readable
            .flat_map(|block| memory.written_parts(block.span()))
            .collect();
        parts.sort_unstable_by_key(|part| part.start);
        let new = spans::subtract(parts, roots.spans.clone());
        roots.spans.extend(new);
        let saved = snapshot.reclaimed.iter().flat_map(|old| &old.pointers);
        roots.words.extend(saved);
    }

    /// The host's blocks must have their marks.
    pub fn classify(
        &self,
        surroundings: &Surroundings<'_>,
        blocks: &Blocks,
        sites: &Sites,
        host: &Tally,
        diagnosis: &mut Diagnosis,
    ) -> CudaFindings {
        let Some(makers) = Makers::new(sites, self.0.is_some()) else {
            return CudaFindings::default();
        };
        let mut graph = Graph::new(self.0.as_ref(), blocks, &makers);
        holders::credit_all(&mut graph, surroundings, blocks, &makers);
        let lost = graph
            .nodes
            .iter()
            .filter(|node| kind(node.level) == Kind::Definite);
        for block in lost.filter_map(|node| node.block) {
            diagnosis.explain(&ledger::allocation(block));
        }

        let held = graph
            .nodes
            .iter()
            .filter(|node| node.level == Level::Reachable);
        let held_stacks: FxHashSet<StackId> = held.map(|node| node.stack).collect();
        let origin = |(stack, _)| match makers.of_host_block(stack)? {
            Nvidia::Driver | Nvidia::Runtime => Some((stack, Origin::Driver)),
            Nvidia::Library => (!held_stacks.contains(&stack)).then_some((stack, Origin::Library)),
        };
        CudaFindings {
            heaps: self.0.as_ref().map(|snapshot| heaps(snapshot, &graph)),
            unchecked: self
                .0
                .iter()
                .flat_map(|snapshot| snapshot.unchecked.clone())
                .collect(),
            host_origins: host.records().filter_map(origin).collect(),
        }
    }
}

fn heaps(snapshot: &Snapshot, graph: &Graph<'_>) -> [Heap; 4] {
    let mut heaps = snapshot.usage.map(|usage| Heap {
        allocs: usage.allocs,
        frees: usage.allocs,
        bytes_allocated: usage.bytes_allocated,
        records: Vec::new(),
    });
    for node in &graph.nodes {
        if let Some(block) = node.block {
            let heap = &mut heaps[block.space() as usize];
            heap.frees = heap.frees.saturating_sub(1);
            heap.records.push(Record {
                stack: node.stack.0,
                kind: kind(node.level),
                bytes: block.bytes() as u64,
                blocks: 1,
                device: block.place.device.map(u32::from),
                cuda: CudaDetails {
                    resource: Some(block.resource),
                    context: Some(block.place.context).filter(|&number| number != 0),
                    owner: node
                        .owner
                        .filter(|_| node.level == Level::Indirect)
                        .map(|stack| stack.0),
                    reclaimed: node.reclaimed.is_some(),
                    reclaimed_at: node.reclaimed.and_then(|old| old.at).map(|stack| stack.0),
                    origin: origin(node, block.resource),
                },
                ..Record::default()
            });
        }
    }
    heaps
}

fn kind(level: Level) -> Kind {
    match level {
        Level::Reachable | Level::Kept => Kind::Reachable,
        Level::Possible => Kind::Possible,
        Level::Indirect => Kind::Indirect,
        Level::Unheld | Level::Definite => Kind::Definite,
    }
}

fn origin(node: &Node<'_>, resource: Resource) -> Option<Origin> {
    match node.maker? {
        Nvidia::Driver => Some(Origin::Driver),
        _ if resource == Resource::PrimaryContext => Some(Origin::Driver),
        _ if node.level == Level::Reachable => None,
        Nvidia::Runtime => Some(Origin::Driver),
        Nvidia::Library => Some(Origin::Library),
    }
}
