//! Compares the sites of a run with a baseline.
//!
//! Entries of version 2 are tried first. A file may also have, or have only, entries of version 1,
//! and those excuse whatever they did in the release that wrote them.

use super::baseline::Baseline;
use super::pairing::{AmountsByProcess, Pairing, most};
use super::signature::{Signature, Subject};
use super::signer::{self, Signer};
use crate::findings::Site;
use crate::report::Amount;
use rustc_hash::FxHashMap;
use std::collections::HashMap;

/// How a site compares with the baseline, in the process that has most of its signature.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BaselineState {
    New,
    Larger { was: Amount, is: Amount },
    Known,
}

#[derive(Default)]
pub struct Comparison {
    /// One for each site. `None` where there is no baseline.
    pub states: Vec<Option<BaselineState>>,
    /// What the baseline does not cover, over all processes.
    pub excess: HashMap<Subject, Amount>,
    /// The entries that no process has any more.
    pub gone: Vec<(Signature, Amount)>,
}

impl Comparison {
    pub fn new(sites: &[Site<'_>], baseline: Option<&Baseline>) -> Self {
        let mut comparison = Self {
            states: vec![baseline.map(|_| BaselineState::New); sites.len()],
            ..Self::default()
        };
        let (mut open, mut signer) = (Vec::from_iter(0..sites.len()), Signer::default());
        for is_whole in [true, false] {
            let entries = baseline.iter().flat_map(|baseline| &baseline.0);
            let entries = entries.filter(|(signature, _)| signature.context.is_some() == is_whole);
            if entries.clone().next().is_some() {
                let sign = |site: &Site<'_>| match is_whole {
                    true => signer.whole(site),
                    false => signer.short(site),
                };
                comparison.pair(sites, &open, entries, sign);
                open.retain(|&index| comparison.states[index] == Some(BaselineState::New));
            }
        }
        for site in open.into_iter().map(|index| &sites[index]) {
            *comparison.excess.entry(signer::subject(site)).or_default() += site.amount();
        }
        comparison
    }

    fn pair<'a>(
        &mut self,
        sites: &[Site<'_>],
        open: &[usize],
        entries: impl Iterator<Item = (&'a Signature, &'a Amount)>,
        mut sign: impl FnMut(&Site<'_>) -> Signature,
    ) {
        let mut members: FxHashMap<Signature, Vec<usize>> = FxHashMap::default();
        members.reserve(open.len());
        for &index in open {
            members.entry(sign(&sites[index])).or_default().push(index);
        }
        let amounts = members.iter().map(|(signature, indices)| {
            (
                signature,
                by_process(indices.iter().map(|&index| &sites[index])),
            )
        });
        let amounts: AmountsByProcess<'_> = amounts.collect();
        let Pairing { allowed, spare, .. } = Pairing::new(entries, &amounts);
        self.gone
            .extend(spare.into_iter().map(|(old, was)| (old.clone(), was)));
        for (signature, was) in allowed {
            let is = most(&amounts[signature]);
            let state = match is.most(was) == was {
                true => BaselineState::Known,
                false => BaselineState::Larger { was, is },
            };
            for &index in &members[signature] {
                self.states[index] = Some(state);
            }
            for (_, held) in &amounts[signature] {
                *self.excess.entry(signature.subject.clone()).or_default() += Amount {
                    bytes: held.bytes.saturating_sub(was.bytes),
                    blocks: held.blocks.saturating_sub(was.blocks),
                };
            }
        }
    }
}

/// The sites must be in the order of their processes.
fn by_process<'a>(sites: impl Iterator<Item = &'a Site<'a>>) -> Vec<(usize, Amount)> {
    let mut amounts: Vec<(usize, Amount)> = Vec::with_capacity(1);
    for site in sites {
        match amounts
            .last_mut()
            .filter(|(process, _)| *process == site.process)
        {
            Some((_, sum)) => *sum += site.amount(),
            None => amounts.push((site.process, site.amount())),
        }
    }
    amounts
}

/// The baseline with which these sites would just pass.
pub fn baseline_for(sites: &[Site<'_>]) -> Baseline {
    let (mut members, mut signer) = (FxHashMap::<_, Vec<_>>::default(), Signer::default());
    for site in sites {
        members.entry(signer.whole(site)).or_default().push(site);
    }
    let entries = members
        .into_iter()
        .map(|(key, sites)| (key, most(&by_process(sites.into_iter()))));
    Baseline(entries.collect())
}
