//! Reads the growth of a dump of version 1, where the shim has already judged each site.

use super::holder::{GrowingHolder, GrowingSite, Suppressor};
use super::trend::Fate;
use crate::groups::groups;
use crate::report::Policy;
use crate::report::holders::Holders;
use crate::symbolize::{Stacks, authorship};
use leakshim_schema as schema;

/// Each site goes to the holder that has most of it.
pub fn holders(
    growing: &[schema::GrowingSite],
    stacks: &Stacks,
    holders: &Holders,
    policy: &Policy,
) -> Vec<GrowingHolder> {
    let mut suppressor = Suppressor::new(policy);
    let sites = Vec::from_iter(growing.iter().map(|part| {
        let whole = stacks.get(part.site.stack);
        GrowingSite {
            space: part.site.space,
            resource: None,
            live: part.site.live,
            gained: part.gained,
            since: part.since,
            until: part.until,
            steps: part.steps,
            stack: authorship::cut_after_own(whole, policy.num_callers),
            held_by: part.held_by.clone(),
            unheld: part.unheld,
            leak: None,
            is_judged: true,
            suppressed: suppressor.of(whole),
        }
    }));
    let root = |it: usize| sites[it].held_by.first().map(|&step| holders.root_of(step));
    let key = |it: usize| {
        let owner = root(it).ok_or_else(|| sites[it].stack.key());
        (owner, sites[it].suppressed.is_some())
    };
    let found = groups(0..sites.len(), key).into_iter().map(|members| {
        let root = root(members[0]);
        let fate = if root.is_some() {
            Fate::Kept
        } else {
            Fate::Lost
        };
        let members = members.into_iter().map(|it| sites[it].clone());
        GrowingHolder::new(root, fate, members.collect(), policy)
    });
    found.collect()
}
