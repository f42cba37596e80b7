//! Pairs the leak sites of this run with the baseline's entries.
//!
//! A rebuild can change a site's stack although the leak is the same: a function is inlined, moves
//! to another file, or becomes a tail call. So pairs are made in five rounds, from the safest to
//! the loosest, and each entry is used at most once:
//!
//! 1. The same signature and the same amount.
//! 2. A similar signature and the same amount, where the old signature is gone.
//! 3. A group of similar sites and entries with the same total. For example, `a` and `b` each lost
//!    8 bytes through a helper, and now one site loses 16.
//! 4. The same signature, with any amount.
//! 5. A similar signature in the same file, with any amount. This is for entries of version 1 alone.

use super::signature::Signature;
use crate::report::Amount;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// For each site, what each process has of it.
pub type AmountsByProcess<'a> = FxHashMap<&'a Signature, Vec<(usize, Amount)>>;

/// A site is compared with at most this many entries of version 2 that begin in one function, on
/// either side of it in the baseline's order. There may be tens of thousands.
const NEIGHBOURS: usize = 64;

pub struct Pairing<'a> {
    /// For each site that the baseline knows, the most that one process may have.
    pub allowed: FxHashMap<&'a Signature, Amount>,
    /// The entries that no site has taken. No entry is taken twice.
    pub spare: BTreeMap<&'a Signature, Amount>,
    open: BTreeMap<&'a Signature, Amount>,
}

/// For each site, the entries that it may have been.
type Links<'a> = BTreeMap<&'a Signature, BTreeSet<&'a Signature>>;

impl<'a> Pairing<'a> {
    pub fn new<'b: 'a>(
        entries: impl Iterator<Item = (&'b Signature, &'b Amount)>,
        per_process: &AmountsByProcess<'a>,
    ) -> Self {
        let (allowed, spare): (Vec<_>, Vec<_>) = entries
            .map(|(old, &was)| -> (&'a Signature, _) { (old, was) })
            .partition(|(old, was)| per_process.get(old).is_some_and(|it| most(it) == *was));
        let allowed = FxHashMap::from_iter(allowed);
        let open = per_process
            .iter()
            .filter(|(site, _)| !allowed.contains_key(*site));
        let open = BTreeMap::from_iter(open.map(|(&site, shares)| (site, most(shares))));
        let spare = BTreeMap::from_iter(spare);
        let (baseline, today) = (spare.clone(), open.clone());
        let mut pairing = Self {
            allowed,
            spare,
            open,
        };
        let links = pairing.links();
        // A site that has another file, test number or innermost frame is paired only if its amount
        // is unchanged. Otherwise a new leak could take the entry of one that was fixed.
        pairing.take_each(&links, |site, old| {
            let is_moved = !baseline.contains_key(site) && !today.contains_key(old);
            is_moved && today[site] == baseline[old]
        });
        pairing.take_regrouped(&links, per_process);
        pairing.take_each(&links, |site, old| site == old);
        pairing.take_each(&links, |site, old| {
            site.context.is_none()
                && site.is_in_file_of(old)
                && site.is_numbered_like(old)
                && site.resembles(old)
        });
        pairing
    }

    fn links(&self) -> Links<'a> {
        let mut by_function: HashMap<_, Vec<_>> = HashMap::new();
        for &old in self.spare.keys() {
            for (depth, name) in old.inner_names().enumerate() {
                by_function
                    .entry((name, depth == 0, &old.context))
                    .or_default()
                    .push(old);
            }
        }
        let of_site = |site: &'a Signature| {
            // One of the two begins in a function that the other has too.
            let innermost = site.inner_names().take(1).map(|name| (name, false));
            let keys = site.inner_names().map(|name| (name, true)).chain(innermost);
            let lists = keys
                .filter_map(|(name, is_first)| by_function.get(&(name, is_first, &site.context)));
            let near = lists.flat_map(|list| {
                let reach = site.context.as_ref().map_or(list.len(), |_| NEIGHBOURS);
                let middle = list.partition_point(|&old| old < site);
                &list[middle.saturating_sub(reach)..list.len().min(middle + reach)]
            });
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
    fn take_regrouped(&mut self, links: &Links<'a>, per_process: &AmountsByProcess<'_>) {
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

/// The most that one process has.
pub fn most(shares: &[(usize, Amount)]) -> Amount {
    shares
        .iter()
        .fold(Amount::default(), |most, &(_, amount)| most.most(amount))
}

fn sum(amounts: impl Iterator<Item = Amount>) -> Amount {
    amounts.fold(Amount::default(), Amount::plus)
}

/// The most that one process has of all these sites.
fn most_together(sites: &[&Signature], per_process: &AmountsByProcess<'_>) -> Amount {
    let mut by_process: HashMap<usize, Amount> = HashMap::new();
    for &(process, amount) in sites.iter().flat_map(|&site| &per_process[site]) {
        let held = by_process.entry(process).or_default();
        *held = held.plus(amount);
    }
    by_process
        .into_values()
        .fold(Amount::default(), Amount::most)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::baseline::Baseline;
    use crate::gate::signature::tests::{any_signature, signature};
    use crate::test_support::seeded;
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    fn bytes(bytes: u64) -> Amount {
        Amount {
            bytes,
            blocks: bytes / 8,
        }
    }

    /// A run of one process.
    fn pair<'a>(old: &'a Baseline, today: &'a Baseline) -> Pairing<'a> {
        let of_one_process = |(site, &amount): (&'a Signature, _)| (site, vec![(0, amount)]);
        Pairing::new(old.0.iter(), &today.0.iter().map(of_one_process).collect())
    }

    /// The bytes that each of today's sites may have, and how many entries are left over.
    fn allowances(old: &[(&str, u64)], today: &[(&str, u64)]) -> (Vec<Option<u64>>, usize) {
        let [baseline, run] = [old, today].map(|sites| {
            Baseline(
                sites
                    .iter()
                    .map(|&(stack, size)| (signature(stack), bytes(size)))
                    .collect(),
            )
        });
        let pairing = pair(&baseline, &run);
        let allowed =
            |&(stack, _): &(&str, u64)| Some(pairing.allowed.get(&signature(stack))?.bytes);
        (today.iter().map(allowed).collect(), pairing.spare.len())
    }

    #[test]
    fn a_site_keeps_its_entry_when_its_amount_changes() {
        assert_eq!(
            allowances(&[("f main", 8)], &[("f main", 80)]),
            (vec![Some(8)], 0)
        );
    }

    #[test]
    fn another_function_does_not_get_the_entry_of_a_fixed_leak() {
        assert_eq!(
            allowances(&[("f main", 8)], &[("g main", 8)]),
            (vec![None], 1)
        );
    }

    #[test]
    fn a_function_in_another_file_is_paired_only_if_its_amount_is_equal() {
        let old = [("f@old.c main", 8)];
        assert_eq!(allowances(&old, &[("f@new.c main", 8)]), (vec![Some(8)], 0));
        assert_eq!(allowances(&old, &[("f@new.c main", 16)]), (vec![None], 1));
    }

    #[test]
    fn sites_that_a_tail_call_joins_or_splits_pass_with_the_same_total() {
        let apart = [("make a main", 8), ("make b main", 16)];
        assert_eq!(
            allowances(&apart, &[("make main", 24)]),
            (vec![Some(24)], 0)
        );
        assert_eq!(
            allowances(&[("make main", 24)], &apart),
            (vec![Some(8), Some(16)], 0)
        );
        // With more than the two had, the site gets one entry, and so counts as larger.
        assert_eq!(allowances(&apart, &[("make main", 32)]), (vec![Some(8)], 1));
    }

    #[test]
    fn a_similar_site_cannot_take_an_entry_that_is_still_in_use() {
        let today = [("f a main", 8), ("f main", 8)];
        assert_eq!(
            allowances(&[("f a main", 8)], &today),
            (vec![Some(8), None], 0)
        );
    }

    fn any_baseline() -> impl Strategy<Value = Baseline> {
        let amount = (1..4_u64).prop_map(|blocks| bytes(8 * blocks));
        btree_map(any_signature(), amount, 0..8).prop_map(Baseline)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn pairing_neither_makes_nor_loses_an_allowance(
            old in any_baseline(),
            today in any_baseline(),
        ) {
            let Pairing { allowed, spare, .. } = pair(&old, &today);
            let total = sum(allowed.into_values().chain(spare.into_values()));
            prop_assert_eq!(total, sum(old.0.values().copied()));
        }

        #[test]
        fn a_run_passes_against_its_own_baseline(today in any_baseline()) {
            let Pairing { allowed, spare, .. } = pair(&today, &today);
            prop_assert!(spare.is_empty());
            let expected = today.0.iter().map(|(site, &amount)| (site, amount));
            prop_assert_eq!(allowed, expected.collect());
        }
    }
}
