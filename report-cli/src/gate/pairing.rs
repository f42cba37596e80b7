//! Pairs the leak sites of this run with the baseline's entries.
//!
//! A rebuild can change a site's stack although the leak is the same: a function is inlined, moves
//! to another file, or becomes a tail call. So pairs are made in five rounds, from the safest to
//! the loosest, and each entry is used at most once:
//!
//! 1. The same signature and the same amount.
//! 2. A similar signature and the same amount, where the old signature is gone.
//! 3. A group of similar sites and entries with the same total. For example, `a` and `b` each lost
//! 8 bytes through a helper, and now one site loses 16.
//! 4. The same signature, with any amount.
//! 5. A similar signature in the same file, with any amount.

use super::baseline::Baseline;
use super::signature::Signature;
use crate::report::Amount;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// For each site, what each process has of it.
pub type AmountsByProcess = HashMap<Signature, BTreeMap<usize, Amount>>;

pub struct Pairing<'a> {
    /// For each site that the baseline knows, the most that one process may have.
    pub allowed: HashMap<&'a Signature, Amount>,
    /// The entries that no site has taken. No entry is taken twice.
    pub spare: BTreeMap<&'a Signature, Amount>,
    open: BTreeMap<&'a Signature, Amount>,
}

/// For each site, the entries that it may have been.
type Links<'a> = BTreeMap<&'a Signature, BTreeSet<&'a Signature>>;

impl<'a> Pairing<'a> {
    pub fn new(
        baseline: &'a Baseline,
        today: &'a Baseline,
        per_process: &AmountsByProcess,
    ) -> Self {
        let amounts = |of: &'a Baseline| of.0.iter().map(|(key, &amount)| (key, amount)).collect();
        let mut pairing = Self {
            allowed: HashMap::new(),
            spare: amounts(baseline),
            open: amounts(today),
        };
        for (site, amount) in &today.0 {
            if baseline.0.get(site) == Some(amount) {
                pairing.take(site, site);
            }
        }
        let links = pairing.links();
        // A site that has another file, test number or innermost frame is paired only if its amount
        // is unchanged. Otherwise a new leak could take the entry of one that was fixed.
        pairing.take_each(&links, |site, old| {
            let is_moved = !baseline.0.contains_key(site) && !today.0.contains_key(old);
            is_moved && today.0[site] == baseline.0[old]
        });
        pairing.take_regrouped(&links, per_process);
        pairing.take_each(&links, |site, old| site == old);
        pairing.take_each(&links, |site, old| {
            site.is_in_file_of(old) && site.is_numbered_like(old) && site.resembles(old)
        });
        pairing
    }

    fn links(&self) -> Links<'a> {
        let mut by_function: HashMap<_, Vec<_>> = HashMap::new();
        for &old in self.spare.keys() {
            for (depth, name) in old.inner_names().enumerate() {
                by_function.entry((name, depth == 0)).or_default().push(old);
            }
        }
        let of_site = |site: &'a Signature| {
            // One of the two begins in a function that the other has too.
            let innermost = site.inner_names().take(1).map(|name| (name, false));
            let keys = site.inner_names().map(|name| (name, true)).chain(innermost);
            let near = keys.filter_map(|key| by_function.get(&key)).flatten();
            let near = near.filter(|old| site.resembles(old) || site.resembles_outwards(old));
            near.copied().chain([site]).collect()
        };
        let sites = self.open.keys();
        sites.map(|&site| (site, of_site(site))).collect()
    }

    fn take(&mut self, site: &'a Signature, old: &Signature) {
        self.open.remove(site);
        let was = self.spare.remove(old);
        self.allowed.extend(was.map(|was| (site, was)));
    }

    fn take_each(&mut self, links: &Links<'a>, fits: impl Fn(&Signature, &Signature) -> bool) {
        for (&site, entries) in links {
            let is_free = |old: &&&Signature| self.spare.contains_key(*old) && fits(site, old);
            if self.open.contains_key(site)
                && let Some(old) = entries.iter().find(is_free)
            {
                self.take(site, old);
            }
        }
    }

    /// Pairs groups of sites and entries whose totals are equal. When a rebuild adds or removes a
    /// tail call, sites merge or split, but their total stays the same. A group is a connected
    /// component of `links`.
    fn take_regrouped(&mut self, links: &Links<'a>, per_process: &AmountsByProcess) {
        let mut claimants: HashMap<_, Vec<_>> = HashMap::new();
        for &site in self.open.keys() {
            for old in &links[site] {
                if self.spare.contains_key(old) {
                    claimants.entry(*old).or_default().push(site);
                }
            }
        }
        let mut unvisited = BTreeSet::from_iter(self.open.keys().copied());
        while let Some(first) = unvisited.pop_first() {
            let (mut sites, mut entries, mut next) = (vec![first], Vec::new(), 0);
            while let Some(&site) = sites.get(next) {
                let found = links[site].iter();
                for (old, others) in found.filter_map(|old| claimants.remove_entry(old)) {
                    entries.push(old);
                    sites.extend(others.into_iter().filter(|other| unvisited.remove(other)));
                }
                next += 1;
            }
            let was = sum(entries.iter().map(|old| self.spare[old]));
            // The sites may be in different processes, or all in one.
            let apart = sum(sites.iter().map(|site| self.open[site]));
            if !entries.is_empty() && (was == apart || was == most_together(&sites, per_process)) {
                for old in entries {
                    self.spare.remove(old);
                }
                let taken = sites.iter().filter_map(|it| self.open.remove_entry(it));
                self.allowed.extend(taken);
            }
        }
    }
}

fn sum(amounts: impl Iterator<Item = Amount>) -> Amount {
    amounts.fold(Amount::default(), Amount::plus)
}

/// The most that one process has of all these sites.
fn most_together(sites: &[&Signature], per_process: &AmountsByProcess) -> Amount {
    let mut by_process: HashMap<usize, Amount> = HashMap::new();
    for (&process, &amount) in sites.iter().flat_map(|&site| &per_process[site]) {
        let held = by_process.entry(process).or_default();
        *held = held.plus(amount);
    }
    by_process
        .into_values()
        .fold(Amount::default(), Amount::most)
}
