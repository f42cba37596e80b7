//! The rows of the page's list of records: errors, growing holders and loss records.

use super::tables::{Index, PageStack, Tables, escaped};
use crate::render::text::explained;
use crate::render::text::growing;
use crate::render::text::growth::pressure_headline;
use crate::render::text::section::headline;
use crate::report::growth::Fate;
use crate::report::holders::Path;
use crate::report::{Amount, Report, Space, kind_name};
use crate::symbolize::Stack;
use serde::Serialize;
use std::collections::HashMap;

#[derive(Serialize)]
pub struct PageRecord {
    kind: &'static str,
    #[serde(rename = "memory")]
    space: Option<Space>,
    bytes: u64,
    blocks: u64,
    message: String,
    stack: PageStack,
    holders: Vec<Index>,
    /// Other stacks, each with its caption.
    related: Vec<(String, PageStack)>,
}

fn new_record(
    tables: &mut Tables,
    kind: &'static str,
    amount: Amount,
    message: &str,
    stack: &Stack,
) -> PageRecord {
    PageRecord {
        kind,
        space: None,
        bytes: amount.bytes,
        blocks: amount.blocks,
        message: escaped(message),
        stack: tables.stack(stack),
        holders: Vec::new(),
        related: Vec::new(),
    }
}

fn holders(tables: &mut Tables, paths: &[Path]) -> Vec<Index> {
    paths
        .iter()
        .map(|path| tables.text(&explained::describe(path)))
        .collect()
}

/// Errors, growing holders, and the moments at which memory ran short.
fn events(tables: &mut Tables, report: &Report) -> Vec<PageRecord> {
    let mut records = Vec::new();
    for error in report.shown_errors() {
        let amount = Amount {
            bytes: error.size,
            blocks: error.count,
        };
        let mut record = new_record(tables, "error", amount, &error.headline(), &error.stack);
        let related = error
            .related()
            .map(|(caption, stack)| (caption, tables.stack(stack)));
        record.related = related.collect();
        records.push(record);
    }
    for event in &report.pressure {
        let amount = Amount {
            bytes: event.size,
            blocks: event.count,
        };
        records.push(PageRecord {
            space: Some(event.space),
            ..new_record(
                tables,
                "limit",
                amount,
                &pressure_headline(event),
                &event.stack,
            )
        });
    }
    for holder in report
        .growing()
        .filter(|it| it.fate <= Fate::Lost && !it.is_leak())
    {
        let site = &holder.lines[0];
        records.push(PageRecord {
            space: Some(site.space),
            holders: holders(tables, &report.holders.paths(&site.held_by)),
            ..new_record(
                tables,
                "growing",
                holder.gained(),
                &growing::headline(holder),
                &site.stack,
            )
        });
    }
    records
}

pub fn records(tables: &mut Tables, report: &Report) -> Vec<PageRecord> {
    let mut last_holders = HashMap::new();
    for cause in &report.causes {
        let parts = cause.records.iter();
        last_holders.extend(parts.map(|part| ((part.space, part.number), cause.holders.first())));
    }
    let mut records = events(tables, report);
    for section in &report.sections {
        for loss in &section.records {
            let (mut kind, mut message) = (kind_name(loss.kind), headline(section, loss));
            if let Some(entry) = &loss.suppressed {
                kind = "suppressed";
                message += &format!(
                    ", suppressed by {} ({}:{})",
                    entry.name, entry.file, entry.line
                );
            }
            let amount = Amount {
                bytes: loss.total_bytes(),
                ..loss.direct
            };
            let mut record = new_record(tables, kind, amount, &message, &loss.stack);
            record.space = Some(section.space);
            record.holders = holders(tables, &report.holders.of_record(loss));
            let related = loss.cuda.related();
            record.related =
                Vec::from_iter(related.map(|(caption, stack)| (caption, tables.stack(stack))));
            if let Some(Some(holder)) = last_holders.get(&(section.space, loss.number)) {
                let blocks = explained::blocks(holder);
                record.related.extend([
                    (
                        format!("The last known pointers were in {blocks} allocated at"),
                        tables.stack(&holder.allocated_at),
                    ),
                    (
                        format!("{} at", explained::freed(holder)),
                        tables.stack(&holder.freed_at),
                    ),
                ]);
            }
            records.push(record);
        }
    }
    records
}
