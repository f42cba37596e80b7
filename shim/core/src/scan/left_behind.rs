//! Finds the lost blocks that a wrongly released block pointed to. Safe code; runs in a check, once
//! everything has its verdict.
#![forbid(unsafe_code)]

use super::blocks::{Blocks, Reachability};
use super::resources::ResourceFindings;
use crate::heap::mismatched;
use crate::unwind::SiteId;
use leakshim_schema::Kind;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// The lost blocks' sites, by those of the error: its release and its allocation.
pub type LeftBehind = BTreeMap<(SiteId, Option<SiteId>), BTreeSet<SiteId>>;

pub fn find(blocks: &Blocks, resources: &ResourceFindings) -> LeftBehind {
    let lost = resources.verdicts.iter();
    let lost = lost.filter(|verdict| verdict.kind == Kind::Definite);
    let lost: FxHashMap<usize, SiteId> = lost
        .map(|verdict| (verdict.allocation.address, verdict.allocation.site))
        .collect();
    let lost_at = |word: &usize| {
        let host = blocks.find(*word);
        let host = host.filter(|found| found.reachability() == Reachability::Definite);
        lost.get(word).copied().or(host.map(|it| it.block.site))
    };
    let mut found = LeftBehind::new();
    for contents in mismatched::all() {
        let sites = found.entry((contents.freed_at, Some(contents.allocated_at)));
        let held = contents.words.iter().filter_map(lost_at);
        sites.or_default().extend(held);
    }
    found
}
