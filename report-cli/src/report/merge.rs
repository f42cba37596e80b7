//! The reports of many processes as one, with each site once.

use super::growth::GrowingHolder;
use super::{Amount, Error, LossRecord, Report, Section, Space};
use crate::symbolize::{CallSite, Stack};
use std::collections::{BTreeMap, HashMap};
use std::mem::discriminant;
use std::sync::Arc;

/// What one process has of a merged record or error. For an error, `blocks` counts occurrences.
#[derive(Clone, Copy)]
pub struct Share {
    /// An index into [`Merged::reports`].
    pub process: usize,
    pub amount: Amount,
}

pub struct MergedSection {
    /// The sum over all processes. Its stacks have the addresses of the first that had each.
    pub total: Section,
    /// For each record of `total`, one share for each process that has it.
    pub shares: Vec<Vec<Share>>,
}

pub struct Merged<'a> {
    pub reports: &'a [&'a Report],
    pub sections: Vec<MergedSection>,
    pub errors: Vec<(Error, Vec<Share>)>,
    /// Each as the first process that has it saw it.
    pub growing: Vec<(&'a GrowingHolder, Vec<Share>)>,
}

impl<'a> Merged<'a> {
    pub fn new(reports: &'a [&'a Report]) -> Self {
        let mut by_space: BTreeMap<Space, Vec<_>> = BTreeMap::new();
        for (process, report) in reports.iter().enumerate() {
            for section in &report.sections {
                let parts = by_space.entry(section.space).or_default();
                parts.push((process, section));
            }
        }
        Self {
            reports,
            sections: by_space.values().map(|parts| section(parts)).collect(),
            errors: errors(reports),
            growing: growing(reports),
        }
    }
}

/// Equal for one instruction of one build, at whatever path and address each process had it.
#[derive(Eq, Hash, PartialEq)]
enum CodeAddress<'a> {
    InBuild(&'a str, u64),
    InFile(usize, u64),
    /// Generated code lies elsewhere in every process.
    Nowhere,
    Python(u64),
}

fn key<'a>(stack: &'a Stack) -> (&'a str, Vec<CodeAddress<'a>>) {
    let place = |site: &'a CallSite| match &site.object {
        Some(object) => match object.build_id() {
            Some(id) => CodeAddress::InBuild(id, site.offset),
            None => CodeAddress::InFile(object.id, site.offset),
        },
        None => CodeAddress::Nowhere,
    };
    let callers = stack.callers().iter().map(|site| place(site));
    let python = stack
        .python_sites()
        .map(|site| CodeAddress::Python(site.offset));
    (stack.function(), callers.chain(python).collect())
}

fn add_share(shares: &mut Vec<Share>, process: usize, amount: Amount) {
    match shares.last_mut().filter(|last| last.process == process) {
        Some(last) => last.amount = last.amount.plus(amount),
        None => shares.push(Share { process, amount }),
    }
}

fn section(parts: &[(usize, &Section)]) -> MergedSection {
    let mut total = parts[0].1.clone();
    (total.allocs, total.frees, total.bytes_allocated) = (0, 0, 0);
    total.heuristics.clear();
    let mut records: Vec<(LossRecord, Vec<Share>)> = Vec::new();
    let mut places = HashMap::new();
    for &(process, part) in parts {
        total.allocs = total.allocs.saturating_add(part.allocs);
        total.frees = total.frees.saturating_add(part.frees);
        total.bytes_allocated = total.bytes_allocated.saturating_add(part.bytes_allocated);
        for (&heuristic, &amount) in &part.heuristics {
            let sum = total.heuristics.entry(heuristic).or_default();
            *sum = sum.plus(amount);
        }
        for record in &part.records {
            // The device is no part of a site: each rank has its own.
            let site = (
                (record.kind, record.cuda.resource, record.cuda.reclaimed),
                record.suppressed.as_ref().map(Arc::as_ptr),
                key(&record.stack),
            );
            let place = *places.entry(site).or_insert(records.len());
            if let Some((sum, _)) = records.get_mut(place) {
                sum.absorb(record);
            } else {
                records.push((record.clone(), Vec::new()));
            }
            add_share(&mut records[place].1, process, record.direct);
        }
    }
    records.sort_by_key(|(record, _)| (record.total_bytes(), record.kind, record.direct.blocks));
    for ((record, _), number) in records.iter_mut().zip(1..) {
        record.number = number;
    }
    let shares;
    (total.records, shares) = records.into_iter().unzip();
    MergedSection { total, shares }
}

fn errors(reports: &[&Report]) -> Vec<(Error, Vec<Share>)> {
    let mut errors: Vec<(Error, Vec<Share>)> = Vec::new();
    let mut places = HashMap::new();
    for (process, report) in reports.iter().enumerate() {
        for error in &report.errors {
            let (fault, stack) = (discriminant(&error.fault), key(&error.stack));
            let site = (fault, error.suppressed.as_ref().map(Arc::as_ptr), stack);
            let place = *places.entry(site).or_insert(errors.len());
            match errors.get_mut(place) {
                Some((sum, _)) => sum.count = sum.count.saturating_add(error.count),
                None => errors.push((error.clone(), Vec::new())),
            }
            let (bytes, blocks) = (0, error.count);
            add_share(&mut errors[place].1, process, Amount { bytes, blocks });
        }
    }
    errors
}

fn growing<'a>(reports: &[&'a Report]) -> Vec<(&'a GrowingHolder, Vec<Share>)> {
    let (mut holders, mut places) = (Vec::new(), HashMap::new());
    for (process, report) in reports.iter().enumerate() {
        for holder in report.growing() {
            let root = holder.root.as_ref().map(|root| &root.identity);
            let owner = root.ok_or_else(|| key(&holder.sites[0].stack));
            let place = *places.entry((holder.fate, owner)).or_insert(holders.len());
            holders.extend((place == holders.len()).then(|| (holder, Vec::new())));
            add_share(&mut holders[place].1, process, holder.gained());
        }
    }
    holders
}
