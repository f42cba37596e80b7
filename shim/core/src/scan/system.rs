//! Compares the records of mappings, threads and descriptors with what the kernel says, and describes
//! those that are still there. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::Blocks;
use super::sites::{AllocatedBy, Sites};
use super::stop::World;
use crate::events::watchers::Allocation;
use crate::glibc::threads::{self, is_tcb};
use crate::runtimes::inventory::{Inventory, Item, MadeFor};
use crate::runtimes::system::{self, Detail, OpenedBy, Record};
use crate::sys::descriptors::Open;
use crate::sys::memory::Memory;
use crate::sys::procfs::Mapping;
use crate::sys::{Span, pages, spans};
use crate::threads::thread_stacks::{Origin, Registry};
use crate::unwind::SiteId;
use leakshim_schema::{Descriptor, Kind, Opener, Resource, Space};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

const STANDARD_STREAMS: usize = 3;

#[derive(Clone, Default)]
pub struct SystemResources {
    /// Only the mappings among them have targets. The others already have their verdicts.
    pub inventory: Inventory,
    /// By site, the reserved and the written bytes of the stacks of ended threads.
    pub thread_stacks: BTreeMap<SiteId, [u64; 2]>,
    /// All that are open, if they are tracked. The program's own come with their sites, for the dump
    /// to name.
    pub descriptors: Option<Vec<(Descriptor, Option<SiteId>)>>,
}

pub struct Process<'a> {
    pub world: &'a World,
    pub memory: &'a dyn Memory,
    pub blocks: &'a Blocks<'a>,
    pub sites: &'a Sites,
    pub registry: &'a Registry,
}

impl SystemResources {
    /// The error says why the check is incomplete.
    pub fn of(process: &Process<'_>) -> Result<Self, &'static str> {
        let (mut records, totals) = system::records().ok_or(
            "no block was classified, as the process ended while it was recording a mapping, a thread \
             or a descriptor",
        )?;
        records.sort_unstable_by_key(|record| record.allocation.address);
        let mut found = Self::default();
        found.inventory.totals = totals;
        found.add_mappings(process, &records);
        found.add_threads(process, &records);
        if let Some(open) = &process.world.descriptors {
            found.add_descriptors(open, &records);
        }
        Ok(found)
    }

    fn add(&mut self, allocation: Allocation, contents: Span, is_excused: bool) {
        self.inventory.items.push(Item {
            allocation,
            resource: Resource::Plain,
            device: None,
            context: None,
            contents,
            worst_kind: match is_excused {
                true => Kind::Reachable,
                false => Kind::Definite,
            },
            made_for: MadeFor::Caller,
            is_host_memory: false,
            reclaimed: None,
        });
    }

    fn add_mappings(&mut self, process: &Process<'_>, records: &[Record]) {
        let all = process.memory.mappings();
        let mapped = spans::union(all.iter().map(|it| it.span.clone()).collect());
        // The shim may have been given a range that the program has unmapped unseen.
        let mapped = spans::subtract(mapped, pages::own_mappings().collect());
        let stacks = process.world.threads.iter().map(|thread| thread.live_from);
        let stacks = spans::union(stacks.map(|at| at..at + 1).collect());
        for record in records {
            let Detail::Mapping { origin } = record.detail else {
                continue;
            };
            if !process.is_programs(record) {
                continue;
            }
            for part in spans::overlapping(&mapped, &record.span()) {
                let span = spans::overlap(part, &record.span());
                let is_in_use = !spans::overlapping(&stacks, &span).is_empty()
                    || process.blocks.has_any_in(&span);
                let is_excused = record.is_excused || is_in_use || process.is_pythons(record);
                let index = self.inventory.items.len();
                let starts = [origin].into_iter().chain(end_of_guard(all, &span));
                let targets = starts.map(|start| start..start + 1).chain([span.clone()]);
                self.inventory.targets.extend(targets.map(|it| (it, index)));
                self.add(record.part(span.clone()).allocation, span, is_excused);
            }
        }
    }

    fn add_threads(&mut self, process: &Process<'_>, records: &[Record]) {
        let Process {
            world,
            memory,
            registry,
            ..
        } = process;
        let joinable = registry.joinable.iter();
        let joinable: FxHashMap<_, _> = joinable.map(|(&it, &ticket)| (ticket, it)).collect();
        // A thread that could not be stopped may be any of them.
        let running: Option<FxHashSet<_>> = world.threads.iter().map(|it| it.pointer).collect();
        for record in records {
            if !matches!(record.detail, Detail::Thread { pid } if pid == world.pid) {
                continue;
            }
            let Allocation { address, site, .. } = record.allocation;
            let Some(&pointer) = joinable.get(&address) else {
                continue;
            };
            let has_ended = !registry.starting.contains_key(&address)
                && running.as_ref().is_some_and(|it| !it.contains(&pointer));
            let is_leaked = has_ended && !record.is_excused && !process.is_pythons(record);
            self.add(record.allocation, 0..0, !is_leaked);
            let stack = registry.stacks.get(&pointer);
            if let Some(stack) = stack.filter(|it| is_leaked && it.origin == Origin::Mapped)
                && is_tcb(*memory, pointer)
            {
                let whole = threads::stack(*memory, pointer).unwrap_or(stack.span.clone());
                let written = memory.written_parts(whole.clone());
                let [reserved, resident] = self.thread_stacks.entry(site).or_default();
                *reserved += whole.len() as u64;
                *resident += written.iter().map(|part| part.len() as u64).sum::<u64>();
            }
        }
    }

    fn add_descriptors(&mut self, open: &[Open], records: &[Record]) {
        let known = records.iter().filter_map(|record| match record.detail {
            Detail::Descriptor { identity, by } => {
                Some(((record.allocation.address, identity), (record, by)))
            }
            _ => None,
        });
        let known: FxHashMap<_, _> = known.collect();
        let describe = |open: &Open| {
            let (record, by) = known.get(&(open.number, open.identity)).copied().unzip();
            let opener = match by {
                Some(OpenedBy::Parent) => Some(Opener::Parent),
                _ if open.number < STANDARD_STREAMS => Some(Opener::Standard),
                Some(OpenedBy::Driver) => Some(Opener::Driver),
                None if open.target.starts_with("/dev/nvidia") => Some(Opener::Driver),
                Some(OpenedBy::Program) | None => None,
            };
            let allocation = Allocation {
                space: Space::Descriptors,
                address: open.number,
                size: 0,
                site: record.map_or(SiteId::UNKNOWN, |record| record.allocation.site),
            };
            if opener.is_none() {
                self.add(allocation, 0..0, record.is_some_and(|it| it.is_excused));
            }
            let descriptor = Descriptor {
                number: open.number as u32,
                target: open.target.clone(),
                family: open.family.clone(),
                opener: opener.unwrap_or(Opener::Program(0)),
            };
            (descriptor, opener.is_none().then_some(allocation.site))
        };
        self.descriptors = Some(open.iter().map(describe).collect());
    }
}

impl Process<'_> {
    /// False for the loader's and an allocator's.
    fn is_programs(&self, record: &Record) -> bool {
        self.sites.allocated_by(record.allocation.site) != AllocatedBy::System
    }

    /// As with blocks, the interpreter's own are no finding, nor are those from a library's import.
    fn is_pythons(&self, record: &Record) -> bool {
        let site = self.sites.python(record.allocation.site);
        site.is_pythons || site.is_library_import
    }
}

/// Where a mapping begins with pages that cannot be read, a program keeps the address after those.
fn end_of_guard(all: &[Mapping], span: &Span) -> Option<usize> {
    let first = crate::sys::procfs::mapping_at(all, span.start)?;
    (!first.readable && first.span.end < span.end).then_some(first.span.end)
}
