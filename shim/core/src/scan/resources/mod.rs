//! Verdicts for all that is not a host block, and which records are the vendor's own. Safe code; runs
//! in a check.
#![forbid(unsafe_code)]

mod graph;
mod search;
pub mod targets;

use super::Subject;
use super::tally::Tally;
use super::vendors::Vendors;
use crate::events::watchers::Allocation;
use crate::runtimes::VendorCode;
use crate::runtimes::inventory::MadeFor;
use crate::unwind::SiteId;
use graph::{Graph, Level, Node};
use leakshim_schema::{Kind, Origin};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct ResourceFindings {
    /// One for each item of the subject's inventories, in their order.
    pub verdicts: Vec<Verdict>,
    /// For those sites whose host blocks may be the vendor's own.
    pub host_origins: FxHashMap<SiteId, Origin>,
}

pub struct Verdict {
    pub allocation: Allocation,
    pub kind: Kind,
    /// If it is indirectly lost, the site of the lost block that holds it.
    pub owner: Option<SiteId>,
    pub origin: Option<Origin>,
}

/// The host's blocks must have their verdicts, which `host` has added up.
pub fn classify(subject: &Subject<'_>, host: &Tally) -> ResourceFindings {
    let mut findings = of_vendor(subject, host);
    findings.verdicts.extend(of_system(subject));
    findings
}

/// Mappings get a search of their own. To all else they stay roots, as they are to Memcheck, so a
/// lost one changes no other verdict.
fn of_system(subject: &Subject<'_>) -> Vec<Verdict> {
    let inventory = &subject.system.inventory;
    if inventory.items.is_empty() {
        return Vec::new();
    }
    let (mut graph, index) = Graph::of_program(inventory);
    if !graph.is_settled()
        && let Some(vendors) = Vendors::new(subject.sites, true)
    {
        search::run(&mut graph, &index, subject, &vendors);
    }
    graph.nodes.iter().filter_map(verdict).collect()
}

fn of_vendor(subject: &Subject<'_>, host: &Tally) -> ResourceFindings {
    let Some(vendors) = &subject.vendors else {
        return ResourceFindings::default();
    };
    let (mut graph, index) = Graph::new(subject.inventory, &subject.blocks, vendors);
    search::run(&mut graph, &index, subject, vendors);

    let held = graph
        .nodes
        .iter()
        .filter(|node| node.level == Level::Reachable);
    let held_sites: FxHashSet<SiteId> = held.map(|node| node.site.unscoped()).collect();
    let host_origin = |(site, ..): (SiteId, _, _)| match vendors.of_host_block(site)? {
        VendorCode::Driver | VendorCode::Runtime => Some((site, Origin::Driver)),
        VendorCode::Library => {
            (!held_sites.contains(&site.unscoped())).then_some((site, Origin::Library))
        }
    };
    ResourceFindings {
        verdicts: graph.nodes.iter().filter_map(verdict).collect(),
        host_origins: host.records().filter_map(host_origin).collect(),
    }
}

fn verdict(node: &Node<'_>) -> Option<Verdict> {
    let item = node.item?;
    let origin = node.maker.and_then(|maker| match maker {
        VendorCode::Driver => Some(Origin::Driver),
        _ if item.made_for == MadeFor::Driver => Some(Origin::Driver),
        _ if node.level == Level::Reachable => None,
        VendorCode::Runtime => Some(Origin::Driver),
        VendorCode::Library => Some(Origin::Library),
    });
    Some(Verdict {
        allocation: item.allocation,
        kind: node.kind(),
        owner: node.owner.filter(|_| node.level == Level::Indirect),
        origin,
    })
}
