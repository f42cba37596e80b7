//! The JSON report. `docs/json-report.md` describes it; fields may be added but never changed.

mod diagnostics;
mod resident;
mod stack;

use super::text::section::headline;
use super::{Document, Output};
use crate::pipeline::Unchecked;
use crate::report::system::StackCost;
use crate::report::{
    Amount, Error, ErrorSummary, KINDS, LossRecord, Merged, Policy, Report, Section, Space,
    Suppression, Use, kind_name,
};
use leakshim_schema::{
    Damage, Descriptor, Ending, Heuristic, Kind, Process, Resource, Verification,
};
use serde::Serialize;
use stack::Hex;
pub use stack::StackJson;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

const VERSION: u32 = 1;

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let analysis = document.analysis;
    let processes = document
        .reports
        .iter()
        .map(|report| process(report, &analysis.policy));
    let merged = Merged::new(if analysis.is_merged {
        &document.reports
    } else {
        &[]
    });
    let root = Root {
        leakshim_report: VERSION,
        processes: processes.collect(),
        sites: analysis.is_merged.then(|| sites(&merged, &analysis.policy)),
        unchecked: &document.unchecked,
        unreadable: &analysis.unreadable,
        warnings: analysis.warnings(),
        unused_suppressions: analysis.policy.suppressions.unused().collect(),
    };
    serde_json::to_writer(&mut *out, &root)?;
    writeln!(out)
}

#[derive(Serialize)]
struct Root<'a> {
    leakshim_report: u32,
    processes: Vec<ProcessJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sites: Option<Vec<SiteJson<'a>>>,
    unchecked: &'a [&'a Unchecked],
    unreadable: &'a [String],
    warnings: Vec<String>,
    unused_suppressions: Vec<&'a Suppression>,
}

#[derive(Serialize)]
struct ProcessJson<'a> {
    dump: Cow<'a, str>,
    #[serde(flatten)]
    process: &'a Process,
    ending: &'a Ending,
    complete: bool,
    incomplete: &'a [String],
    notes: &'a [String],
    #[serde(flatten)]
    sections: BTreeMap<&'static str, SectionJson<'a>>,
    errors: Vec<ErrorJson<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unchecked_buffers: Vec<UncheckedBuffersJson<'a>>,
    error_summary: ErrorSummary,
    used_suppressions: Vec<Use<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verification: Option<Verification>,
    #[serde(flatten)]
    diagnostics: serde_json::Map<String, serde_json::Value>,
}

fn process<'a>(report: &'a Report, policy: &'a Policy) -> ProcessJson<'a> {
    let sections = report.sections.iter().map(|found| {
        (
            found.space.info().section_key,
            section(report, found, policy),
        )
    });
    ProcessJson {
        dump: report.path.to_string_lossy(),
        process: &report.dump.process,
        ending: &report.dump.ending,
        complete: report.is_complete(),
        incomplete: &report.dump.incomplete,
        notes: &report.dump.notes,
        sections: sections.collect(),
        errors: report
            .shown_errors()
            .map(|shown| error(shown, policy))
            .collect(),
        unchecked_buffers: report
            .unchecked_buffers
            .iter()
            .map(|buffers| UncheckedBuffersJson {
                blocks: buffers.blocks,
                reason: &buffers.reason,
                stack: StackJson(&buffers.stack),
            })
            .collect(),
        error_summary: report.error_summary(policy),
        used_suppressions: report.used_suppressions(),
        verification: report.dump.verification,
        diagnostics: diagnostics::of_process(report),
    }
}

#[derive(Serialize)]
struct UncheckedBuffersJson<'a> {
    blocks: u64,
    reason: &'a str,
    stack: StackJson<'a>,
}

#[derive(Serialize)]
struct SectionJson<'a> {
    allocs: u64,
    frees: u64,
    bytes_allocated: u64,
    in_use: Amount,
    totals: BTreeMap<&'static str, Amount>,
    heuristics: &'a BTreeMap<Heuristic, Amount>,
    record_count: usize,
    records: Vec<RecordJson<'a>>,
}

fn section<'a>(report: &'a Report, section: &'a Section, policy: &'a Policy) -> SectionJson<'a> {
    let totals = KINDS
        .into_iter()
        .map(|kind| (kind_name(kind), section.total(kind)));
    SectionJson {
        allocs: section.allocs,
        frees: section.frees,
        bytes_allocated: section.bytes_allocated,
        in_use: section.in_use(),
        totals: totals
            .chain([("suppressed", section.suppressed())])
            .collect(),
        heuristics: &section.heuristics,
        record_count: section.records.len(),
        records: section
            .shown(policy)
            .map(|shown| RecordJson {
                held_by: diagnostics::paths(&report.holders.of_record(shown)),
                thread_stacks: report.system.stack_cost(section.space, &shown.parts),
                descriptors: Vec::from_iter(
                    (report
                        .system
                        .descriptors(section.space, &shown.parts)
                        .into_iter())
                    .map(DescriptorJson::of),
                ),
                ..record(section, shown, policy)
            })
            .collect(),
    }
}

#[derive(Serialize)]
struct RecordJson<'a> {
    number: usize,
    kind: Kind,
    is_error: bool,
    message: String,
    #[serde(flatten)]
    direct: Amount,
    indirect_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    object_type: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reclaimed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reclaimed_at: Option<StackJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<StackJson<'a>>,
    stack: StackJson<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    held_by: Vec<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_stacks: Option<StackCost>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    descriptors: Vec<DescriptorJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suppression: Option<String>,
}

fn record<'a>(section: &Section, record: &'a LossRecord, policy: &Policy) -> RecordJson<'a> {
    RecordJson {
        number: record.number,
        kind: record.kind,
        is_error: policy.is_error(section.space, record.kind),
        message: headline(section, record),
        direct: record.direct,
        indirect_bytes: record.indirect_bytes,
        device: record.device,
        object_type: record.stack.object_type(),
        context: record.cuda.context,
        resource: record.cuda.resource,
        reclaimed: record.cuda.reclaimed,
        reclaimed_at: record.cuda.reclaimed_at.as_ref().map(StackJson),
        owner: record.cuda.owner.as_ref().map(StackJson),
        stack: StackJson(&record.stack),
        held_by: Vec::new(),
        thread_stacks: None,
        descriptors: Vec::new(),
        suppression: record
            .generated_suppression(policy)
            .map(|entry| entry.to_string()),
    }
}

#[derive(Serialize)]
struct DescriptorJson<'a> {
    number: u32,
    target: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<&'a str>,
}

impl<'a> DescriptorJson<'a> {
    fn of(descriptor: &'a Descriptor) -> Self {
        Self {
            number: descriptor.number,
            target: &descriptor.target,
            family: descriptor.family.as_deref(),
        }
    }
}

/// A record summed over the processes that have it.
#[derive(Serialize)]
struct SiteJson<'a> {
    #[serde(rename = "memory")]
    space: Space,
    processes: usize,
    #[serde(flatten)]
    record: RecordJson<'a>,
}

fn sites<'a>(merged: &'a Merged<'_>, policy: &'a Policy) -> Vec<SiteJson<'a>> {
    let sites = merged.sections.iter().flat_map(|section| {
        section.total.shown(policy).map(move |shown| SiteJson {
            space: section.total.space,
            processes: section.shares[shown.number - 1].len(),
            record: record(&section.total, shown, policy),
        })
    });
    sites.collect()
}

#[derive(Serialize)]
struct ErrorJson<'a> {
    kind: String,
    message: String,
    count: u64,
    address: Hex,
    size: u64,
    stack: StackJson<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocated_at: Option<StackJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    freed_at: Option<StackJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    damage: Option<&'a Damage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suppression: Option<String>,
}

fn error<'a>(error: &'a Error, policy: &Policy) -> ErrorJson<'a> {
    ErrorJson {
        kind: error.fault_name(),
        message: error.headline(),
        count: error.count,
        address: Hex(error.address),
        size: error.size,
        stack: StackJson(&error.stack),
        allocated_at: error.allocated_at.as_ref().map(StackJson),
        freed_at: error.freed_at.as_ref().map(StackJson),
        damage: error.fault.damage(),
        suppression: error
            .generated_suppression(policy)
            .map(|entry| entry.to_string()),
    }
}
